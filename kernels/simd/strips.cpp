// clang-format off
#include "kernels/simd/product.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/strips.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE uintptr_t following(const Strip& strip, const float* element) {
  return reinterpret_cast<uintptr_t>(element) + (strip.count * strip.stride * sizeof(float));
}

template <int height>
HWY_INLINE void dot_tile(const float* x, const Strip& strip, int64_t first, float* y) {
  V sums[height];
  unrolled<height>([&](int r) HWY_ATTR { sums[r] = all(0); });
  for_each_vector(strip.length, [&](int64_t i, auto access) HWY_ATTR {
    const V left = access.load(x + i);
    unrolled<height>([&](int r) HWY_ATTR {
      const float* from = strip.data + ((first + r) * strip.stride) + i;
      sums[r] = hn::MulAdd(left, access.load(from), sums[r]);
      if (i % 16 == 0) prefetch(following(strip, from));
    });
  });
  unrolled<height>([&](int r) HWY_ATTR { y[first + r] = hn::ReduceSum(tag, sums[r]); });
}

void dot_rows(const float* x, const Strip& strip, float* y) {
  int64_t row = 0;
  for (; row + 4 <= strip.count; row += 4) dot_tile<4>(x, strip, row, y);
  for (; row < strip.count; ++row) dot_tile<1>(x, strip, row, y);
}

template <int vectors, class Access>
HWY_INLINE void accumulate_columns(const float* x, const Strip& strip, int64_t column, float* y,
                                   Access access) {
  V sums[vectors];
  unrolled<vectors>([&](int c) HWY_ATTR { sums[c] = access.load(y + column + (c * lanes)); });
  for (int64_t row = 0; row < strip.count; ++row) {
    unrolled<vectors>([&](int c) HWY_ATTR {
      const float* from = strip.data + (row * strip.stride) + column + (c * lanes);
      sums[c] = hn::MulAdd(all(x[row]), access.load(from), sums[c]);
      if (c * lanes % 16 == 0) prefetch(following(strip, from));
    });
  }
  unrolled<vectors>([&](int c) HWY_ATTR { access.store(sums[c], y + column + (c * lanes)); });
}

void accumulate_rows(const float* x, const Strip& strip, float* y) {
  constexpr int64_t width = 64;
  int64_t column = 0;
  for (; column + width <= strip.length; column += width)
    accumulate_columns<width / lanes>(x, strip, column, y, Whole{});
  for_each_vector(strip.length - column, [&](int64_t i, auto access) HWY_ATTR {
    accumulate_columns<1>(x, strip, column + i, y, access);
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(dot_rows);
void dot_rows(const float* x, const Strip& strip, float* y) {
  HWY_DYNAMIC_DISPATCH(dot_rows)(x, strip, y);
}

HWY_EXPORT(accumulate_rows);
void accumulate_rows(const float* x, const Strip& strip, float* y) {
  HWY_DYNAMIC_DISPATCH(accumulate_rows)(x, strip, y);
}

}  // namespace onnxrun::simd
#endif
