// clang-format off
#include "kernels/simd/simd.h"
#include <array>
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/interleave.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// Between `count` pixels of so many channels, and planes that lie `stride` apart.
template <int channels, bool splits, class T>
void move_pixels(const T* from, T* to, int64_t stride, int64_t count) {
  constexpr auto d = tag_of<T>;
  int64_t i = 0;
  for (; i + lanes_of<T> <= count; i += lanes_of<T>) {
    VectorOf<T> v[channels];
    if constexpr (splits) {
      const T* pixels = from + (i * channels);
      if constexpr (channels == 2) hn::LoadInterleaved2(d, pixels, v[0], v[1]);
      if constexpr (channels == 3) hn::LoadInterleaved3(d, pixels, v[0], v[1], v[2]);
      if constexpr (channels == 4) hn::LoadInterleaved4(d, pixels, v[0], v[1], v[2], v[3]);
      unrolled<channels>([&](int c) HWY_ATTR { hn::StoreU(v[c], d, to + (c * stride) + i); });
    } else {
      T* pixels = to + (i * channels);
      unrolled<channels>([&](int c) HWY_ATTR { v[c] = hn::LoadU(d, from + (c * stride) + i); });
      if constexpr (channels == 2) hn::StoreInterleaved2(v[0], v[1], d, pixels);
      if constexpr (channels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, pixels);
      if constexpr (channels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, pixels);
    }
  }
  for (; i < count; ++i) {
    for (int c = 0; c < channels; ++c) {
      const int64_t in_pixel = (i * channels) + c;
      const int64_t in_plane = (c * stride) + i;
      hwy::CopyBytes<sizeof(T)>(from + (splits ? in_pixel : in_plane),
                                to + (splits ? in_plane : in_pixel));
    }
  }
}

template <bool splits, class T>
bool try_pixels(int64_t channels, const void* from, void* to, int64_t stride, int64_t count) {
  if (channels < 2 || channels > 4) return false;
  constexpr std::array movers = {move_pixels<2, splits, T>, move_pixels<3, splits, T>,
                                 move_pixels<4, splits, T>};
  movers[channels - 2](static_cast<const T*>(from), static_cast<T*>(to), stride, count);
  return true;
}

bool try_interleaving(int64_t width, const void* from, int64_t from_stride, void* to,
                      int64_t to_stride, int64_t rows, int64_t columns) {
  const auto try_as = [&]<class T>(T) {
    return (from_stride == columns && try_pixels<true, T>(columns, from, to, to_stride, rows)) ||
           (to_stride == rows && try_pixels<false, T>(rows, from, to, from_stride, columns));
  };
  return width == 1 ? try_as(uint8_t{}) : width == 4 && try_as(uint32_t{});
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(try_interleaving);
bool try_interleaving(int64_t width, const void* from, int64_t from_stride, void* to,
                      int64_t to_stride, int64_t rows, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(try_interleaving)(width, from, from_stride, to, to_stride, rows,
                                                columns);
}

}  // namespace onnxrun::simd
#endif
