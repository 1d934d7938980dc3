// clang-format off
#include "kernels/simd/blocks.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/blocks.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include "graph/core/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

constexpr int vectors = quantized_panel_vectors;
constexpr int64_t panel_width = vectors * lanes;
constexpr int word_bits = 32;
constexpr int nibbles = word_bits / 4;
/// The weights are read once and in order, so they are asked for this many bytes early.
constexpr uintptr_t lead = 2048;

/// One row of a panel, which may be more than one cache line.
HWY_INLINE void prefetch_row(const void* row, uintptr_t bytes_ahead) {
  for (uintptr_t offset = 0; offset < panel_width * sizeof(float); offset += 64)
    prefetch(reinterpret_cast<uintptr_t>(row) + bytes_ahead + offset);
}

HWY_INLINE V zero_points_of(const BlockPanel& panel, int64_t block, int64_t column) {
  if (panel.zero_points == nullptr) return all(static_cast<float>(1 << (panel.bits - 1)));
  return hn::ConvertTo(
      tag,
      hn::PromoteTo(ints, hn::LoadU(bytes, panel.zero_points + (block * panel_width) + column)));
}

template <int bits>
void dequantize_columns(const BlockPanel& panel, int64_t column, float* to, int64_t stride) {
  constexpr int per_word = word_bits / bits;
  const VInt mask = hn::Set(ints, (1 << bits) - 1);
  const int32_t* words = panel.words + column;
  for (int64_t block = 0; block < panel.blocks; ++block) {
    const V scale = load(panel.scales + (block * panel_width) + column);
    const V zero_point = zero_points_of(panel, block, column);
    for (int64_t k = 0; k < panel.block_size; k += per_word, words += panel_width) {
      VInt word = hn::LoadU(ints, words);
      prefetch(reinterpret_cast<uintptr_t>(words) + lead);
      unrolled<per_word>([&](int) HWY_ATTR {
        store(hn::Mul(hn::Sub(hn::ConvertTo(tag, hn::And(word, mask)), zero_point), scale), to);
        word = hn::ShiftRight<bits>(word);
        to += stride;
      });
    }
  }
}

void dequantize_panel(const BlockPanel& panel, float* to) {
  auto* dequantize = dequantize_columns<8>;
  if (panel.bits < 8) dequantize = panel.bits == 4 ? dequantize_columns<4> : dequantize_columns<2>;
  for (int64_t column = 0; column < panel.width; column += lanes)
    dequantize(panel, column, to + column, round_up(panel.width, lanes));
}

/// A nibble is masked where it lies in its half of a word, and its input makes up for that.
void prepare_reals(const float* x, int64_t count, float* values, float* group) {
  HWY_ALIGN constexpr float places[] = {1, 0x1p-4F, 0x1p-8F, 0x1p-12F};
  V sum = all(0);
  for (int64_t i = 0; i < count; i += lanes) {
    sum = hn::Add(sum, load(x + i));
    store(hn::Mul(load(x + i), hn::LoadDup128(tag, places)), values + i);
  }
  group[0] = hn::ReduceSum(tag, sum);
}

/// Of each eight inputs the even ones come first, since they meet the low nibbles.
void prepare_integers(const float* x, int64_t count, int8_t* values, float* group) {
  V largest = all(0);
  V poison = all(0);
  for (int64_t i = 0; i < count; i += lanes) {
    largest = hn::Max(largest, hn::Abs(load(x + i)));
    poison = hn::MulAdd(load(x + i), all(0), poison);
  }
  const float top = hn::ReduceMax(tag, largest);
  const float scale = (top / INT8_MAX) + hn::ReduceSum(tag, poison);
  // Half of the largest is a tie, and common after 4-bit embeddings. This breaks it as ONNX Runtime
  // does, and 1 / scale would not.
  const V factor = all(scale >= 0x1p-126F ? INT8_MAX / top : 0);

  HWY_ALIGN int8_t rounded[longest_group];
  VInt sum = hn::Zero(ints);
  for (int64_t i = 0; i < count; i += lanes) {
    const VInt value = hn::NearestInt(hn::Mul(load(x + i), factor));
    const hn::Rebind<int8_t, Ints> narrow;
    hn::StoreU(hn::DemoteTo(narrow, value), narrow, rounded + i);
    sum = hn::Add(sum, value);
  }
  const hn::Full128<int8_t> sixteen;
  const auto order =
      hn::Dup128VecFromValues(sixteen, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  for (int64_t i = 0; i < count; i += 16)
    hn::StoreU(hn::TableLookupBytes(hn::Load(sixteen, rounded + i), order), sixteen, values + i);
  group[0] = static_cast<float>(hn::ReduceSum(ints, sum)) * scale;
  group[1] = scale;
}

void prepare_row(const float* x, int64_t length, const PreparedRows& rows, int64_t row) {
  const int64_t size = rows.group_size;
  float padded[longest_group];
  for (int64_t begin = 0, group = row * rows.group_count; begin < rows.group_count * size;
       begin += size, ++group) {
    const bool is_whole = begin + size <= length;
    for (int64_t i = 0; !is_whole && i < size; ++i)
      padded[i] = begin + i < length ? x[begin + i] : 0;
    const float* from = is_whole ? x + begin : padded;
    if (rows.is_rounded) {
      prepare_integers(from, size, static_cast<int8_t*>(rows.values) + (group * size),
                       rows.groups + (2 * group));
    } else {
      prepare_reals(from, size, static_cast<float*>(rows.values) + (group * size),
                    rows.groups + (2 * group));
    }
  }
}

/// `group_words` is the length of a group.
template <int group_words>
class NibbleMultiplication {
 public:
  NibbleMultiplication(const PreparedRows& rows, const BlockPanel& panel, const Epilogue& epilogue,
                       int64_t first, float* y, int64_t y_stride)
      : rows_(rows),
        panel_(panel),
        epilogue_(epilogue),
        first_(first),
        y_(y),
        y_stride_(y_stride) {}

  void run(int64_t count) const {
    int64_t row = 0;
    for (; rows_.is_rounded && row + 4 <= count; row += 4) tile<4, true>(row);
    for (; row < count; ++row) rows_.is_rounded ? tile<1, true>(row) : tile<1, false>(row);
  }

 private:
  static constexpr int64_t group_size = int64_t{group_words} * nibbles;

  /// The products of one group, with the weights as they are stored.
  static HWY_INLINE void multiply_reals(const float* x, const int32_t* words,
                                        V (&products)[vectors]) {
    V sums[2][vectors];
    for_each_cell<2, vectors>([&](int i, int c) HWY_ATTR { sums[i][c] = all(0); });
    for (int w = 0; w < group_words; ++w, x += nibbles, words += panel_width) {
      VInt word[vectors];
      unrolled<vectors>([&](int c) HWY_ATTR { word[c] = hn::LoadU(ints, words + (c * lanes)); });
      prefetch_row(words, lead);
      for_each_cell<nibbles, vectors>([&](int i, int c) HWY_ATTR {
        if (i == nibbles / 2) word[c] = hn::ShiftRight<word_bits / 2>(word[c]);
        const V weight = hn::ConvertTo(tag, hn::And(word[c], hn::Set(ints, 15 << (i % 4 * 4))));
        sums[i % 2][c] = hn::MulAdd(weight, all(x[i]), sums[i % 2][c]);
      });
    }
    unrolled<vectors>([&](int c) HWY_ATTR { products[c] = hn::Add(sums[0][c], sums[1][c]); });
  }

  template <int height>
  static HWY_INLINE void multiply_integers(const int8_t* x, int64_t stride, const int32_t* words,
                                           V (&products)[height][vectors]) {
    const hn::Repartition<uint8_t, Ints> weights_tag;
    const hn::Repartition<int8_t, Ints> inputs_tag;
    hn::Vec<decltype(shorts)> sums[height][vectors];
    for_each_cell<group_words, 2>([&](int w, int half) HWY_ATTR {
      if (half == 0) prefetch_row(words + (w * panel_width), lead);
      hn::Vec<decltype(weights_tag)> weights[vectors];
      unrolled<vectors>([&](int c) HWY_ATTR {
        const VInt word = hn::LoadU(ints, words + (w * panel_width) + (c * lanes));
        weights[c] = hn::And(hn::BitCast(weights_tag, half == 0 ? word : hn::ShiftRight<4>(word)),
                             hn::Set(weights_tag, 15));
      });
      unrolled<height>([&](int r) HWY_ATTR {
        const auto inputs =
            hn::BitCast(inputs_tag, all_words(x + (r * stride) + (w * nibbles) + (half * 4)));
        unrolled<vectors>([&](int c) HWY_ATTR {
          const auto product = hn::SatWidenMulPairwiseAdd(shorts, weights[c], inputs);
          sums[r][c] = w + half == 0 ? product : hn::Add(sums[r][c], product);
          pin(sums[r][c]);
        });
      });
    });
    for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR {
      products[r][c] =
          hn::ConvertTo(tag, hn::WidenMulPairwiseAdd(ints, sums[r][c], hn::Set(shorts, 1)));
    });
  }

  template <int height, bool is_rounded>
  HWY_NOINLINE void tile(int64_t row) const {
    const int64_t count = rows_.group_count;
    V sums[height][vectors];
    for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR { sums[r][c] = all(0); });
    const int32_t* words = panel_.words;
    int64_t group = (first_ + row) * count;
    for (int64_t block = 0; block < panel_.blocks; ++block) {
      const float* scales = panel_.scales + (block * panel_width);
      prefetch_row(scales, lead / 2);
      for (int64_t k = 0; k < panel_.block_size;
           k += group_size, ++group, words += group_words * panel_width) {
        V products[height][vectors];
        if constexpr (is_rounded) {
          multiply_integers<height>(static_cast<const int8_t*>(rows_.values) + (group * group_size),
                                    count * group_size, words, products);
        } else {
          multiply_reals(static_cast<const float*>(rows_.values) + (group * group_size), words,
                         products[0]);
        }
        unrolled<vectors>([&](int c) HWY_ATTR {
          const V zero_point = zero_points_of(panel_, block, c * lanes);
          unrolled<height>([&](int r) HWY_ATTR {
            const float* known = rows_.groups + (2 * (group + (r * count)));
            const V product = is_rounded ? hn::Mul(products[r][c], all(known[1])) : products[r][c];
            sums[r][c] = hn::MulAdd(hn::NegMulAdd(zero_point, all(known[0]), product),
                                    load(scales + (c * lanes)), sums[r][c]);
          });
        });
      }
    }
    HWY_ALIGN float results[height][panel_width];
    for_each_cell<height, vectors>([&](int r, int c)
                                       HWY_ATTR { store(sums[r][c], results[r] + (c * lanes)); });
    for (int r = 0; r < height; ++r) write(results[r], (row + r) * y_stride_);
  }

  void write(const float* results, int64_t offset) const {
    for_each_vector(panel_.width, [&](int64_t column, auto access) HWY_ATTR {
      access.store(
          with_epilogue(load(results + column), epilogue_, column, offset + column, access),
          y_ + offset + column);
    });
  }

  const PreparedRows& rows_;
  const BlockPanel& panel_;
  const Epilogue& epilogue_;
  int64_t first_;
  float* y_;
  int64_t y_stride_;
};

void multiply_nibbles(const PreparedRows& rows, int64_t first, int64_t count,
                      const BlockPanel& panel, float* y, int64_t y_stride,
                      const Epilogue& epilogue) {
  constexpr int most_words = longest_group / nibbles;
  if (rows.group_size == longest_group)
    return NibbleMultiplication<most_words>(rows, panel, epilogue, first, y, y_stride).run(count);
  NibbleMultiplication<most_words / 2>(rows, panel, epilogue, first, y, y_stride).run(count);
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(dequantize_panel);
void dequantize_panel(const BlockPanel& panel, float* to) {
  HWY_DYNAMIC_DISPATCH(dequantize_panel)(panel, to);
}

HWY_EXPORT(prepare_row);
void prepare_row(const float* x, int64_t length, const PreparedRows& rows, int64_t row) {
  HWY_DYNAMIC_DISPATCH(prepare_row)(x, length, rows, row);
}

HWY_EXPORT(multiply_nibbles);
void multiply_nibbles(const PreparedRows& rows, int64_t first, int64_t count,
                      const BlockPanel& panel, float* y, int64_t y_stride,
                      const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_nibbles)(rows, first, count, panel, y, y_stride, epilogue);
}

}  // namespace onnxrun::simd
#endif
