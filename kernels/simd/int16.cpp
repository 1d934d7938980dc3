// clang-format off
#include "kernels/simd/int16.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/int16.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include <cfloat>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// The 2-norms that blocks are scaled to. Rounding adds at most 8 to each, and their product then
/// still fits an int32. The rows get the smaller one, which bounds their elements too.
constexpr float row_norm = 32750;
constexpr float column_norm = 65500;
static_assert((row_norm + 9.0) * (column_norm + 9.0) < INT32_MAX && longest_int16_block == 256);
/// A row's scale is this part of its norm, which is finite for all finite floats. The columns'
/// scales have the rest of the factor.
constexpr float row_share = 1.0F / 16;

/// Calls `body(first, length, words_before)` for each block of a run.
template <class Body>
HWY_INLINE void for_each_block(int64_t length, const Body& body) {
  const int64_t step = length <= longest_int16_block
                           ? length
                           : round_up(divide_up(length, int16_blocks(length)), 32);
  for (int64_t first = 0, block = 0; first < length; first += step, ++block)
    body(first, HWY_MIN(step, length - first), (first / 2) + block);
}

/// A word pairs an element of a block's first half with one of its second, which takes no shuffle.
HWY_INLINE V paired(V first, V second, V factor) {
  const auto rounded = [&](V x) HWY_ATTR {
    // Adding this rounds to an integer, and leaves that in the low bits.
    return hn::BitCast(ints, hn::MulAdd(x, factor, all(0x1.8p23F)));
  };
  return hn::BitCast(tag, hn::OddEven(hn::BitCast(shorts, hn::ShiftLeft<16>(rounded(second))),
                                      hn::BitCast(shorts, rounded(first))));
}

HWY_INLINE void write_block(const float* x, int64_t length, float factor, float scale, float* to) {
  const int64_t whole = length / 2;
  const int64_t pairs = length - whole;
  int64_t i = 0;
  for (; i + lanes <= whole; i += lanes)
    store(paired(load(x + i), load(x + pairs + i), all(factor)), to + i);
  if (i < pairs) {
    const V words = paired(hn::LoadN(tag, x + i, pairs - i),
                           hn::LoadN(tag, x + pairs + i, whole - i), all(factor));
    hn::StoreN(words, tag, to + i, pairs - i);
  }
  to[pairs] = scale;
}

/// For a block whose squares vanish or overflow. A power of two brings it into range.
HWY_NOINLINE void write_extreme_block(const float* x, int64_t length, bool is_tiny, float* to) {
  const float power = is_tiny ? 0x1p100F : 0x1p-80F;
  float scaled[longest_int16_block];
  V squares = all(0);
  for_each_vector(length, [&](int64_t i, auto access) HWY_ATTR {
    const V value = hn::Mul(access.load(x + i), all(power));
    squares = hn::MulAdd(value, value, squares);
    access.store(value, scaled + i);
  });
  const float norm = std::sqrt(hn::ReduceSum(tag, squares));
  write_block(scaled, length, norm > 0 ? row_norm / norm : 0,
              std::isfinite(norm) ? norm * row_share / power : NAN, to);
}

constexpr hn::Full128<float> four_floats;

template <class Tag>
HWY_INLINE auto folded_to_four(Tag wide, hn::Vec<Tag> sums) {
  if constexpr (hn::MaxLanes(Tag()) > 4) {
    constexpr hn::Half<Tag> half;
    return folded_to_four(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  } else {
    return hn::BitCast(wide, sums);
  }
}

/// The sum of each vector's lanes. Four together take a third of the shuffles.
HWY_INLINE auto totals_of(const V (&sums)[4]) {
  const auto merged = [](V a, V b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(tag, a, b), hn::InterleaveUpper(tag, a, b));
  };
  return folded_to_four(tag, merged(merged(sums[0], sums[2]), merged(sums[1], sums[3])));
}

/// For up to four rows of one block each.
HWY_INLINE void write_blocks(const Strip& rows, float* to, int64_t to_stride) {
  const float* x[4];
  V sums[4];
  unrolled<4>([&](int r) HWY_ATTR {
    x[r] = rows.data + (HWY_MIN(r, rows.count - 1) * rows.stride);
    sums[r] = all(0);
  });
  for_each_vector(rows.length, [&](int64_t i, auto access) HWY_ATTR {
    unrolled<4>([&](int r) HWY_ATTR {
      const V value = access.load(x[r] + i);
      sums[r] = hn::MulAdd(value, value, sums[r]);
    });
  });
  const auto roots = hn::Sqrt(totals_of(sums));
  float norms[4];
  float factors[4];
  hn::StoreU(roots, four_floats, norms);
  hn::StoreU(hn::Div(hn::Set(four_floats, row_norm), roots), four_floats, factors);
  for (int64_t r = 0; r < rows.count; ++r, to += to_stride) {
    if (HWY_LIKELY(norms[r] > 0x1p-50F && norms[r] < 0x1p60F)) {
      write_block(x[r], rows.length, factors[r], norms[r] * row_share, to);
    } else {
      write_extreme_block(x[r], rows.length, norms[r] < 1, to);
    }
  }
}

void rows_to_int16(const Strip& rows, float* to, int64_t to_stride) {
  const auto [x, count, stride, length] = rows;
  for (int64_t row = 0; row < count; row += 4) {
    const Strip few{x + (row * stride), HWY_MIN(count - row, 4), stride, length};
    for_each_block(few.length, [&](int64_t first, int64_t size, int64_t words) HWY_ATTR {
      write_blocks({few.data + first, few.count, few.stride, size}, to + (row * to_stride) + words,
                   to_stride);
    });
  }
}

/// What one unit of an int16 stands for, in a vector of columns.
HWY_INLINE V unit_of(const float* x, int64_t length, int64_t stride) {
  // Squares are taken relative to the largest element, so that they stay within range.
  constexpr float relative_top = 1024;
  V top = all(0x1p-110F);
  for (int64_t i = 0; i < length; ++i) top = hn::Max(top, hn::Abs(load(x + (i * stride))));
  const V factor = hn::Div(all(relative_top), top);
  V squares = all(0);
  for (int64_t i = 0; i < length; ++i) {
    const V value = hn::Mul(load(x + (i * stride)), factor);
    squares = hn::MulAdd(value, value, squares);
  }
  const V by_norm = hn::Mul(hn::Sqrt(squares), all(1 / relative_top / column_norm));
  return at_least(hn::Mul(top, at_least(by_norm, all(1 / row_norm))),
                  all(2 * FLT_MIN * row_norm * row_share));
}

void columns_to_int16(const float* panel, int64_t length, int64_t width, float* to) {
  for_each_block(length, [&](int64_t first, int64_t size, int64_t words) HWY_ATTR {
    const int64_t pairs = divide_up(size, 2);
    for (int64_t column = 0; column < width; column += lanes) {
      const float* x = panel + (first * width) + column;
      float* y = to + (words * width) + column;
      const V unit = unit_of(x, size, width);
      const V factor = hn::Div(all(1), unit);
      for (int64_t i = 0; i < pairs; ++i, y += width) {
        const V second = pairs + i < size ? load(x + ((pairs + i) * width)) : all(0);
        store(paired(load(x + (i * width)), second, factor), y);
      }
      store(hn::Mul(unit, all(1 / row_norm / row_share)), y);
    }
  });
}

double int16_time() {
  [[maybe_unused]] constexpr double with_vnni = 0.55;
  [[maybe_unused]] constexpr double without = 0.7;
#if HWY_TARGET == HWY_AVX3
  // Without VNNI, a pair takes both of the ports that two floats would.
  return __builtin_cpu_supports("avx512vnni") ? with_vnni : 1;
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni") ? with_vnni : without;
#else
  return HWY_ARCH_X86 ? without : 1;
#endif
}

template <bool has_vnni>
HWY_INLINE void add_pairs(VInt x, VInt weights, VInt& sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if constexpr (has_vnni) {
    auto total = sum.raw;
    const auto a = x.raw;
    const auto b = weights.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(total) : "x"(a), "x"(b));
#endif
    sum.raw = total;
    return;
  }
#endif
  const VInt products =
      hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, x), hn::BitCast(shorts, weights));
#if HWY_TARGET == HWY_AVX2
  // GCC would add into the products, and then move most of the sums back.
  auto total = sum.raw;
  asm("vpaddd %1, %0, %0" : "+x"(total) : "x"(products.raw));
  sum.raw = total;
#else
  sum = hn::Add(sum, products);
  pin(sum);
#endif
}

/// It goes over all rows for one block of the panel, and adds that block's share to the results.
template <int vectors, bool has_vnni>
class BlockMultiplication {
 public:
  BlockMultiplication(const Rows& rows, int64_t width, const Epilogue& epilogue)
      : rows_(rows), epilogue_(epilogue), last_lanes_(width - ((vectors - 1) * lanes)) {}

  void run(const float* panel) {
    for (tap_ = 0; tap_ < rows_.taps; ++tap_) {
      for_each_block(rows_.length, [&](int64_t first, int64_t size, int64_t words) HWY_ATTR {
        words_before_ = words;
        pairs_ = divide_up(size, 2);
        is_first_ = tap_ + first == 0;
        is_last_ = tap_ + 1 == rows_.taps && first + size == rows_.length;
        weights_ = std::exchange(panel, panel + ((pairs_ + 1) * stride));
        // While the tiles go over this block, they fetch the next one bit by bit.
        ahead_ = reinterpret_cast<uintptr_t>(panel);
        run_block();
      });
    }
  }

 private:
  static constexpr int64_t stride = vectors * lanes;
  static constexpr int tallest = HWY_MIN(3 * register_count / 4 / vectors, 8);

  HWY_INLINE void run_block() {
    int64_t row = rows_.count - (rows_.count % tallest);
    // One or two rows would leave the multipliers idle, so they share the last whole tile's rows.
    if (row > 0 && row < rows_.count && rows_.count - row < 3) row -= tallest;
    if (row > 0) tiles<tallest>(0, row);
    for (int64_t part = 0; row < rows_.count; row += part) {
      part = divide_up(rows_.count - row, divide_up(rows_.count - row, 4));
      if (part == 4) tiles<4>(row, row + 4);
      if (part == 3) tiles<3>(row, row + 3);
      if (part == 2) tiles<2>(row, row + 2);
      if (part == 1) tiles<1>(row, row + 1);
    }
  }

  template <int height>
  HWY_NOINLINE void tiles(int64_t first, int64_t end) {
    for (; first < end; first += height) {
      const float* x[height];
      bool is_padding = true;
      unrolled<height>([&](int r) {
        const Position at = position_of(first + r);
        const bool is_outside = rows_.padding != nullptr && ((at.outside >> tap_) & 1) != 0;
        x[r] = (is_outside ? rows_.padding : rows_.x + at.source + rows_.tap_offsets[tap_]) +
               words_before_;
        is_padding &= is_outside;
      });
      if (is_padding && !is_first_ && !is_last_) continue;
      VInt sums[height][vectors];
      for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR { sums[r][c] = hn::Zero(ints); });
      accumulate(x, sums);
      last_lanes_ == lanes ? write(first, x, sums, Whole{})
                           : write(first, x, sums, Part{static_cast<size_t>(last_lanes_)});
    }
  }

  HWY_INLINE Position position_of(int64_t row) const {
    return rows_.positions != nullptr ? rows_.positions[row]
                                      : Position{row * rows_.x_stride, row * rows_.y_stride};
  }

  template <int height>
  HWY_INLINE void accumulate(const float* const (&x)[height], VInt (&sums)[height][vectors]) {
    const float* weights = weights_;
    uintptr_t ahead = ahead_;
    const uintptr_t ahead_step = ahead_step_;
    const int64_t pairs = pairs_;
    for (int64_t k = 0; k < pairs; ++k, weights += stride, ahead += ahead_step) {
      VInt words[vectors];
      unrolled<vectors>([&](int c) HWY_ATTR {
        words[c] = hn::BitCast(ints, load(weights + (c * lanes)));
        // One row reads its weights once, so memory sets the pace: ask for every line.
        if (height == 1 && c * lanes % 16 == 0)
          prefetch(reinterpret_cast<uintptr_t>(weights + (c * lanes)) + 4096);
      });
      unrolled<height>([&](int r) HWY_ATTR {
        const VInt word = all_words(x[r] + k);
        unrolled<vectors>([&](int c) HWY_ATTR { add_pairs<has_vnni>(word, words[c], sums[r][c]); });
      });
      if (height > 1) prefetch(ahead);
    }
    ahead_ = ahead;
  }

  template <int height, class Access>
  HWY_INLINE void write(int64_t first, const float* const (&x)[height],
                        const VInt (&sums)[height][vectors], Access last) const {
    // Copies, since a store might alias the members.
    const Epilogue own = epilogue_;
    const bool is_first = is_first_;
    const bool has_residual = is_last_ && own.residual != nullptr;
    const bool clamps = is_last_ && (own.low != -INFINITY || own.high != INFINITY);
    const float* bias = own.bias != nullptr ? own.bias : no_bias;
    const float* scales = weights_ + (pairs_ * stride);
    const auto load_column = [&](const float* row, int c) HWY_ATTR {
      return c + 1 < vectors ? load(row + (c * lanes)) : last.load(row + (c * lanes));
    };
    unrolled<height>([&](int r) HWY_ATTR {
      const int64_t target = position_of(first + r).target;
      float* y = rows_.y + target;
      const float* before = is_first ? bias : y;
      const V scale = all(x[r][pairs_]);
      V results[vectors];
      unrolled<vectors>([&](int c) HWY_ATTR {
        // The two scales together might vanish, or overflow.
        const V product = hn::Mul(hn::ConvertTo(tag, sums[r][c]), load(scales + (c * lanes)));
        results[c] = hn::MulAdd(product, scale, load_column(before, c));
      });
      if (has_residual) {
        unrolled<vectors>([&](int c) HWY_ATTR {
          results[c] = hn::Add(results[c], load_column(own.residual + target, c));
        });
      }
      if (clamps)
        unrolled<vectors>([&](int c)
                              HWY_ATTR { results[c] = clamp(results[c], own.low, own.high); });
      unrolled<vectors>([&](int c) HWY_ATTR {
        c + 1 < vectors ? store(results[c], y + (c * lanes))
                        : last.store(results[c], y + (c * lanes));
      });
    });
  }

  static constexpr float no_bias[stride] = {};

  const Rows rows_;
  const Epilogue epilogue_;
  const int64_t last_lanes_;
  const uintptr_t ahead_step_ =
      HWY_MIN(divide_up(stride * 4, HWY_MAX(rows_.count / tallest, 1)), 64);

  // Of the current block.
  int64_t tap_ = 0;
  int64_t words_before_ = 0;
  int64_t pairs_ = 0;
  bool is_first_ = true;
  bool is_last_ = true;
  const float* weights_ = nullptr;
  /// An address that is only prefetched, and may lie beyond the panel's memory.
  uintptr_t ahead_ = 0;
};

template <bool has_vnni, int vectors = register_count / 8>
void multiply_blocks(const Rows& rows, const float* panel, int64_t width,
                     const Epilogue& epilogue) {
  if constexpr (vectors > 1) {
    if (width <= (vectors - 1) * lanes)
      return multiply_blocks<has_vnni, vectors - 1>(rows, panel, width, epilogue);
  }
  BlockMultiplication<vectors, has_vnni>(rows, width, epilogue).run(panel);
}

void multiply_int16(const Rows& rows, const float* panel, int64_t width, const Epilogue& epilogue) {
#if HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_supports("avxvnni")) return multiply_blocks<true>(rows, panel, width, epilogue);
#endif
  multiply_blocks<HWY_TARGET == HWY_AVX3>(rows, panel, width, epilogue);
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(int16_time);
double int16_time() { return HWY_DYNAMIC_DISPATCH(int16_time)(); }

HWY_EXPORT(rows_to_int16);
void rows_to_int16(const Strip& rows, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(rows_to_int16)(rows, to, to_stride);
}

HWY_EXPORT(columns_to_int16);
void columns_to_int16(const float* panel, int64_t length, int64_t width, float* to) {
  HWY_DYNAMIC_DISPATCH(columns_to_int16)(panel, length, width, to);
}

HWY_EXPORT(multiply_int16);
void multiply_int16(const Rows& rows, const float* panel, int64_t width, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_int16)(rows, panel, width, epilogue);
}

}  // namespace onnxrun::simd
#endif
