// clang-format off
#include "kernels/simd/sliding.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/sliding.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

template <int count>
HWY_NOINLINE void convolve_planes_by(const float* x, PlanarFilters filters, float* y,
                                     int64_t stride, int64_t length) {
  constexpr int vectors = HWY_MIN((3 * register_count / 4) / count, 8);
  static_assert(vectors * lanes <= planar_overrun);
  for (int64_t at = 0; at < length; at += vectors * lanes) {
    V sums[count][vectors];
    for_each_cell<count, vectors>([&](int f, int c)
                                      HWY_ATTR { sums[f][c] = all(filters.bias[f]); });
    for (const auto [source, weight] : filters.terms) {
      V weights[count];
      unrolled<count>([&](int f) HWY_ATTR {
        weights[f] = all(filters.weights[weight + (f * filters.stride)]);
      });
      unrolled<vectors>([&](int c) HWY_ATTR {
        V values = load(x + at + source + (c * lanes));
        pin(values);  // Or each product would load it anew, across two cache lines.
        unrolled<count>([&](int f)
                            HWY_ATTR { sums[f][c] = hn::MulAdd(values, weights[f], sums[f][c]); });
      });
    }
    for_each_cell<count, vectors>(
        [&](int f, int c) HWY_ATTR { store(sums[f][c], y + (f * stride) + at + (c * lanes)); });
  }
}

void convolve_planes(const float* x, const PlanarFilters& filters, float* y, int64_t stride,
                     int64_t count) {
  constexpr std::array by_count = {convolve_planes_by<1>, convolve_planes_by<2>,
                                   convolve_planes_by<3>, convolve_planes_by<most_planar_filters>};
  by_count[filters.count - 1](x, filters, y, stride, count);
}

/// So many results share each load of a pixel and of a weight.
constexpr int results = 8;

/// Takes in `taps` taps. Bit i of `inside` tells whether pixel i from `x` on is in the image.
template <int taps, int stride, bool is_whole, class Access>
HWY_INLINE void slide(const float* x, const float* weights, int64_t channels, uint64_t inside,
                      Access access, V (&sums)[results]) {
  V factors[taps];
  unrolled<taps>([&](int k) HWY_ATTR { factors[k] = access.load(weights + (k * channels)); });
  for_each_cell<1, ((results - 1) * stride) + taps>([&](int, int i) HWY_ATTR {
    if (is_whole || ((inside >> i) & 1) != 0) {
      V pixel = access.load(x);
      pin(pixel);
      unrolled<taps>([&](int k) HWY_ATTR {
        if (i >= k && (i - k) % stride == 0 && (i - k) / stride < results)
          sums[(i - k) / stride] = hn::MulAdd(pixel, factors[k], sums[(i - k) / stride]);
      });
    }
    x += channels;
    asm("" : "+r"(x));  // One pointer that moves, and not a register for each offset.
  });
}

/// Takes in the taps from `first` on of all the window's rows, for results that begin to read at
/// `origin`.
template <int taps, int stride, class Access>
HWY_INLINE void slide_rows(const DepthwiseRow& row, int64_t origin, int64_t first, int64_t channel,
                           Access access, V (&sums)[results]) {
  constexpr int64_t span = ((results - 1) * stride) + taps;
  const auto before = [&](int64_t column) {
    return (uint64_t{1} << HWY_MIN(HWY_MAX(column - origin - first, 0), span)) - 1;
  };
  const uint64_t inside = before(row.width) & ~before(0);
  const auto take_rows = [&]<bool is_whole>() HWY_ATTR {
    for (const auto [source, weight] : row.rows)
      slide<taps, stride, is_whole>(row.x + (source + ((origin + first) * row.channels) + channel),
                                    row.weights + weight + (first * row.channels) + channel,
                                    row.channels, inside, access, sums);
  };
  if constexpr (std::is_same_v<Access, Whole>) {
    if (inside == (uint64_t{1} << span) - 1) return take_rows.template operator()<true>();
  }
  take_rows.template operator()<false>();
}

template <int stride>
HWY_NOINLINE HWY_FLATTEN void convolve_depthwise_by(DepthwiseRow row, Epilogue epilogue) {
  for (int64_t first = 0; first < row.count; first += results) {
    for_each_vector(row.channels, [&](int64_t channel, auto access) HWY_ATTR {
      V sums[results];
      const V bias = epilogue.bias != nullptr ? access.load(epilogue.bias + channel) : all(0);
      unrolled<results>([&](int i) HWY_ATTR { sums[i] = bias; });
      const int64_t origin = (first * stride) - row.pad;
      for (int64_t k = 0; k < row.kernel; k += 5) {
        switch (row.kernel - k) {
          case 1: slide_rows<1, stride>(row, origin, k, channel, access, sums); break;
          case 2: slide_rows<2, stride>(row, origin, k, channel, access, sums); break;
          case 3: slide_rows<3, stride>(row, origin, k, channel, access, sums); break;
          case 4: slide_rows<4, stride>(row, origin, k, channel, access, sums); break;
          default: slide_rows<5, stride>(row, origin, k, channel, access, sums);
        }
      }
      unrolled<results>([&](int i) HWY_ATTR {
        const int64_t offset = ((first + i) * row.y_stride) + channel;
        if (first + i >= row.count) return;
        if (epilogue.residual != nullptr)
          sums[i] = hn::Add(sums[i], access.load(epilogue.residual + offset));
        access.store(clamp(sums[i], epilogue.low, epilogue.high), row.y + offset);
      });
    });
  }
}

void convolve_depthwise_row(const DepthwiseRow& row, const Epilogue& epilogue) {
  row.stride == 1 ? convolve_depthwise_by<1>(row, epilogue)
                  : convolve_depthwise_by<2>(row, epilogue);
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(convolve_planes);
void convolve_planes(const float* x, const PlanarFilters& filters, float* y, int64_t stride,
                     int64_t count) {
  HWY_DYNAMIC_DISPATCH(convolve_planes)(x, filters, y, stride, count);
}

HWY_EXPORT(convolve_depthwise_row);
void convolve_depthwise(const DepthwiseRow& row, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(convolve_depthwise_row)(row, epilogue);
}

}  // namespace onnxrun::simd
#endif
