// clang-format off
#include "kernels/simd/integers.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/integers.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include <algorithm>

#include "graph/core/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

constexpr int vectors = quantized_panel_vectors;
constexpr int64_t panel_width = vectors * lanes;
/// With the weights, an input and a product, its sums must fit the registers.
constexpr int tallest_tile = HWY_TARGET == HWY_AVX3 ? 8 : 6;

int64_t inputs_per_word() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return 4;
#endif
  return 2;
}

template <int per_word>
HWY_INLINE VInt load_weights(const int8_t* from) {
  if (per_word == 4) return hn::BitCast(ints, hn::LoadU(hn::Repartition<int8_t, Ints>(), from));
  return hn::BitCast(
      ints, hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<int8_t, decltype(shorts)>(), from)));
}

/// Adds the products within each word to that word's sum.
template <int per_word>
HWY_INLINE void add_products(VInt x, VInt weights, VInt& sum) {
#if HWY_TARGET == HWY_AVX3
  // Highway has VNNI only in a further target, which leaves out the first CPUs that had it.
  if constexpr (per_word == 4) {
    auto raw = sum.raw;
    const auto a = x.raw;
    const auto b = weights.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a), "v"(b));
    sum.raw = raw;
    return;
  }
#endif
  sum = hn::Add(
      sum, hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, x), hn::BitCast(shorts, weights)));
  pin(sum);
}

/// Turns real numbers, which have been divided by their scale, into bytes.
class Saturation {
 public:
  HWY_INLINE Saturation(V zero_point, bool is_signed)
      : low_(hn::Sub(all(is_signed ? INT8_MIN : 0), zero_point)),
        high_(hn::Add(low_, all(UINT8_MAX))),
        zero_point_(hn::NearestInt(zero_point)) {}

  HWY_INLINE auto operator()(V x) const {
    const V bounded = hn::Min(hn::IfThenElse(hn::Gt(x, low_), x, low_), high_);
    const VInt value = hn::Add(hn::NearestInt(bounded), zero_point_);
    return hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Ints>(), value));
  }

 private:
  V low_;
  V high_;
  VInt zero_point_;
};

class IntegerMultiplication {
 public:
  IntegerMultiplication(const IntegerRows& rows, const IntegerPanel& panel,
                        const IntegerEpilogue& epilogue)
      : rows_(rows), panel_(panel), epilogue_(epilogue) {}

  void run() {
    // While the tiles go over this panel, they fetch the next one bit by bit.
    ahead_ =
        reinterpret_cast<uintptr_t>(panel_.weights) + (rows_.runs * rows_.length * panel_width);
    std::copy_n(epilogue_.offsets, panel_.width, offsets_);

    if (HWY_TARGET == HWY_AVX3 && rows_.per_word == 4)
      return run_tiles<HWY_TARGET == HWY_AVX3 ? 4 : 2>();
    run_tiles<2>();
  }

 private:
  template <int per_word>
  void run_tiles() {
    ahead_step_ = divide_up(per_word * panel_width, HWY_MAX(rows_.count / tallest_tile, 1));
    int64_t row = 0;
    for (; row + tallest_tile <= rows_.count; row += tallest_tile)
      tile<tallest_tile, per_word>(row);
    for (; row + 3 <= rows_.count; row += 3) tile<3, per_word>(row);
    for (; row < rows_.count; ++row) tile<1, per_word>(row);
  }

  template <int height, int per_word>
  HWY_NOINLINE void tile(int64_t first) {
    using Input = std::conditional_t<per_word == 4, uint8_t, int16_t>;
    VInt sums[height][vectors];
    for_each_cell<height, vectors>(
        [&](int r, int c) HWY_ATTR { sums[r][c] = hn::Load(ints, offsets_ + (c * lanes)); });
    const Input* inputs[height];
    unrolled<height>([&](int r) {
      inputs[r] = static_cast<const Input*>(rows_.x) + (rows_.positions != nullptr
                                                            ? rows_.positions[first + r].source
                                                            : (first + r) * rows_.x_stride);
    });

    const int8_t* weights = panel_.weights;
    uintptr_t ahead = ahead_;
    const uintptr_t ahead_step = ahead_step_;
    const int64_t length = rows_.length;
    for (const int64_t run : std::span(rows_.run_offsets, rows_.runs)) {
      for (int64_t k = run; k < run + length; k += per_word) {
        VInt words[vectors];
        unrolled<vectors>([&](int c) HWY_ATTR {
          words[c] = load_weights<per_word>(weights + (per_word * c * lanes));
        });
        unrolled<height>([&](int r) HWY_ATTR {
          const VInt x = all_words(inputs[r] + k);
          unrolled<vectors>([&](int c)
                                HWY_ATTR { add_products<per_word>(x, words[c], sums[r][c]); });
        });
        weights += per_word * panel_width;
        prefetch(ahead += ahead_step);
      }
    }
    ahead_ = ahead;
    for_each_cell<height, vectors>(
        [&](int r, int c) HWY_ATTR { hn::Store(sums[r][c], ints, sums_[r] + (c * lanes)); });
    for (const OuterProduct& correction : epilogue_.corrections)
      subtract(correction, first, height);
    write(first, height);
  }

  HWY_NOINLINE void subtract(const OuterProduct& product, int64_t first, int64_t height) {
    for_each_vector(panel_.width, [&](int64_t column, auto access) HWY_ATTR {
      const VInt factor = access.load(ints, product.by_column + column);
      for (int64_t r = 0; r < height; ++r) {
        const VInt term = hn::Mul(factor, hn::Set(ints, product.by_row[first + r]));
        hn::Store(hn::Sub(hn::Load(ints, sums_[r] + column), term), ints, sums_[r] + column);
      }
    });
  }

  /// Calls `body(sums, column, offset, access)` for each vector of the latest tile.
  template <class Body>
  HWY_INLINE void for_each_result(int64_t first, int64_t height, const Body& body) const {
    const Position* positions = rows_.positions;
    const int64_t stride = rows_.y_stride;
    for_each_vector(panel_.width, [&](int64_t column, auto access) HWY_ATTR {
      for (int64_t r = 0; r < height; ++r) {
        const int64_t target =
            positions != nullptr ? positions[first + r].target : (first + r) * stride;
        body(hn::Load(ints, sums_[r] + column), column, target + column, access);
      }
    });
  }

  HWY_NOINLINE void write(int64_t first, int64_t height) const {
    // Copies, since a store of bytes might alias the members.
    void* const y = rows_.y;
    const auto real = [scales = epilogue_.scales, epilogue = epilogue_.real](
                          VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
      return with_epilogue(hn::Mul(hn::ConvertTo(tag, sums), access.load(scales + column)),
                           epilogue, column, offset, access);
    };
    if (epilogue_.result == IntegerEpilogue::Result::sums) {
      for_each_result(first, height, [&](VInt sums, int64_t, int64_t offset, auto access) HWY_ATTR {
        access.store(sums, ints, static_cast<int32_t*>(y) + offset);
      });
    } else if (epilogue_.result == IntegerEpilogue::Result::reals) {
      for_each_result(
          first, height, [&](VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
            access.store(real(sums, column, offset, access), static_cast<float*>(y) + offset);
          });
    } else {
      const auto [scale, zero_point, is_signed] = epilogue_.format;
      const Saturation saturated(all(static_cast<float>(zero_point)), is_signed);
      const V factor = all(1 / scale);
      for_each_result(first, height,
                      [&](VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
                        access.store(saturated(hn::Mul(real(sums, column, offset, access), factor)),
                                     bytes, static_cast<uint8_t*>(y) + offset);
                      });
    }
  }

  HWY_ALIGN int32_t sums_[tallest_tile][panel_width];
  HWY_ALIGN int32_t offsets_[panel_width] = {};
  const IntegerRows& rows_;
  const IntegerPanel& panel_;
  const IntegerEpilogue& epilogue_;
  uintptr_t ahead_ = 0;
  uintptr_t ahead_step_ = 0;
};

void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerEpilogue& epilogue) {
  IntegerMultiplication(rows, panel, epilogue).run();
}

void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Saturation saturated(access.load(zero_points + i), is_signed);
    access.store(saturated(hn::Div(access.load(x + i), access.load(scales + i))), bytes, y + i);
  });
}

void quantize_alike(const float* x, const ByteFormat& format, uint8_t* y, int64_t count) {
  const Saturation saturated(all(static_cast<float>(format.zero_point)), format.is_signed);
  for_each_vector(count, [=, scale = all(format.scale)](int64_t i, auto access) HWY_ATTR {
    access.store(saturated(hn::Div(access.load(x + i), scale)), bytes, y + i);
  });
}

void extend_range(const float* x, int64_t count, float& low, float& high) {
  V lowest = all(low);
  V highest = all(high);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    const V value = access.load_or(lowest, x + i);
    lowest = hn::MinNumber(lowest, value);
    highest = hn::MaxNumber(highest, value);
  });
  low = hn::ReduceMin(tag, lowest);
  high = hn::ReduceMax(tag, highest);
}

void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count) {
  const ByteFormat result = formats[2];
  const auto reader = [&](const uint8_t* from, const ByteFormat& format) HWY_ATTR {
    // With its top bit flipped, an int8 is a uint8 that is larger by 128.
    const int32_t shift = format.is_signed ? 128 : 0;
    return
        [from, flip = hn::Set(ints, shift), zero_point = hn::Set(ints, format.zero_point + shift),
         factor = all(format.scale / result.scale)](int64_t i, auto access) HWY_ATTR {
          const VInt value = hn::Xor(hn::PromoteTo(ints, access.load(bytes, from + i)), flip);
          return hn::Mul(hn::ConvertTo(tag, hn::Sub(value, zero_point)), factor);
        };
  };
  const auto left = reader(a, formats[0]);
  const auto right = reader(b, formats[1]);
  const Saturation saturated(all(static_cast<float>(result.zero_point)), result.is_signed);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    access.store(saturated(hn::Add(left(i, access), right(i, access))), bytes, y + i);
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(inputs_per_word);
int64_t inputs_per_word() { return HWY_DYNAMIC_DISPATCH(inputs_per_word)(); }

HWY_EXPORT(multiply_integers);
void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerEpilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(rows, panel, epilogue);
}

HWY_EXPORT(quantize);
void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize)(x, scales, zero_points, is_signed, y, count);
}

HWY_EXPORT(quantize_alike);
void quantize(const float* x, const ByteFormat& format, uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize_alike)(x, format, y, count);
}

HWY_EXPORT(extend_range);
void extend_range(const float* x, int64_t count, float& low, float& high) {
  HWY_DYNAMIC_DISPATCH(extend_range)(x, count, low, high);
}

HWY_EXPORT(add_quantized);
void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_quantized)(a, b, formats, y, count);
}

}  // namespace onnxrun::simd
#endif
