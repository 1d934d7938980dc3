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

/// Not a mutable lambda, since GCC and Clang disagree on where that takes its attribute.
struct RunPrefetcher {
  uintptr_t next;

  HWY_INLINE void operator()(const float* /*line*/) {
    prefetch(next);
    next += 64;
  }
};

/// Calls `body(height, first, follow)` for the rows of `x`, a few at a time. Those share each load
/// of the strip, which is so read at an even pace. `follow` is to get each cache line that is read.
template <class Body>
HWY_INLINE void for_each_height(const Strip& x, const StreamedStrip& strip, const Body& body) {
  const auto go = [&](const auto& follow) HWY_ATTR {
    int64_t row = 0;
    for (; row + 3 <= x.count && row + 4 != x.count; row += 3)
      body(std::integral_constant<int, 3>{}, row, follow);
    for (; row + 2 <= x.count; row += 2) body(std::integral_constant<int, 2>{}, row, follow);
    if (row < x.count) body(std::integral_constant<int, 1>{}, row, follow);
  };
  const auto behind = [](const float* from, int64_t elements) {
    return reinterpret_cast<uintptr_t>(from) + (elements * sizeof(float));
  };
  if (strip.next_run == 0) {
    return go([=, size = strip.count * strip.stride](const float* line)
                  HWY_ATTR { prefetch(behind(line, size)); });
  }
  go(RunPrefetcher{behind(strip.data, strip.next_run)});
}

template <int height, int width>
HWY_INLINE void dot_tile(const Strip& x, int64_t row, const Strip& strip, int64_t column, float* y,
                         int64_t y_stride, auto& follow) {
  V sums[height][width];
  for_each_cell<height, width>([&](int r, int c) HWY_ATTR { sums[r][c] = all(0); });
  for_each_vector(strip.length, [&](int64_t i, auto access) HWY_ATTR {
    V left[height];
    unrolled<height>([&](int r)
                         HWY_ATTR { left[r] = access.load(x.data + ((row + r) * x.stride) + i); });
    unrolled<width>([&](int c) HWY_ATTR {
      const float* from = strip.data + ((column + c) * strip.stride) + i;
      const V right = access.load(from);
      unrolled<height>([&](int r)
                           HWY_ATTR { sums[r][c] = hn::MulAdd(left[r], right, sums[r][c]); });
      if (i % 16 == 0) follow(from);
    });
  });
  for_each_cell<height, width>([&](int r, int c) HWY_ATTR {
    y[((row + r) * y_stride) + column + c] = hn::ReduceSum(tag, sums[r][c]);
  });
}

void dot_rows(const Strip& x, const StreamedStrip& strip, float* y, int64_t y_stride) {
  for_each_height(x, strip, [&](auto height, int64_t row, auto follow) HWY_ATTR {
    int64_t column = 0;
    for (; column + 4 <= strip.count; column += 4)
      dot_tile<height, 4>(x, row, strip, column, y, y_stride, follow);
    for (; column < strip.count; ++column)
      dot_tile<height, 1>(x, row, strip, column, y, y_stride, follow);
  });
}

template <int height, int vectors, class Access>
HWY_INLINE void accumulate_tile(const Strip& x, int64_t row, const Strip& strip, int64_t column,
                                float* y, int64_t y_stride, auto& follow, Access access) {
  const auto sum_at = [&](int r, int c) {
    return y + ((row + r) * y_stride) + column + (c * lanes);
  };
  V sums[height][vectors];
  for_each_cell<height, vectors>([&](int r, int c)
                                     HWY_ATTR { sums[r][c] = access.load(sum_at(r, c)); });
  for (int64_t k = 0; k < strip.count; ++k) {
    V left[height];
    unrolled<height>([&](int r) HWY_ATTR { left[r] = all(x.data[((row + r) * x.stride) + k]); });
    unrolled<vectors>([&](int c) HWY_ATTR {
      const float* from = strip.data + (k * strip.stride) + column + (c * lanes);
      const V right = access.load(from);
      unrolled<height>([&](int r)
                           HWY_ATTR { sums[r][c] = hn::MulAdd(left[r], right, sums[r][c]); });
      if (c * lanes % 16 == 0) follow(from);
    });
  }
  for_each_cell<height, vectors>([&](int r, int c)
                                     HWY_ATTR { access.store(sums[r][c], sum_at(r, c)); });
}

void accumulate_rows(const Strip& x, const StreamedStrip& strip, float* y, int64_t y_stride) {
  for_each_height(x, strip, [&](auto height, int64_t row, auto follow) HWY_ATTR {
    int64_t column = 0;
    const auto take_tiles = [&](auto vectors) HWY_ATTR {
      for (; column + (vectors * lanes) <= strip.length; column += vectors * lanes)
        accumulate_tile<height, vectors>(x, row, strip, column, y, y_stride, follow, Whole{});
    };
    if constexpr (height == 1) {
      // A lone row needs many sums to hide the latency of each, in a narrow strip too.
      take_tiles(std::integral_constant<int, 64 / lanes>{});
      take_tiles(std::integral_constant<int, 32 / lanes>{});
    } else {
      take_tiles(std::integral_constant<int, 4>{});
    }
    for_each_vector(strip.length - column, [&](int64_t i, auto access) HWY_ATTR {
      accumulate_tile<height, 1>(x, row, strip, column + i, y, y_stride, follow, access);
    });
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(dot_rows);
void dot_rows(const Strip& x, const StreamedStrip& strip, float* y, int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(dot_rows)(x, strip, y, y_stride);
}

HWY_EXPORT(accumulate_rows);
void accumulate_rows(const Strip& x, const StreamedStrip& strip, float* y, int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(accumulate_rows)(x, strip, y, y_stride);
}

}  // namespace onnxrun::simd
#endif
