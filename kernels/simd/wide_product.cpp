// clang-format off
#include "kernels/simd/wide_product.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/wide_product.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// A tile's sums fill three quarters of the registers.
constexpr int tile_rows = 6;
constexpr int tile_vectors = lanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
/// A panel of this depth stays in the first-level cache.
constexpr int64_t panel_depth = 96;

/// Adds to `height` rows of `y`, or overwrites them with the first panel.
template <int height, int vectors, class T, class Access>
HWY_INLINE void multiply_tile(const WideProduct& sizes, const T* a, const T* panel, int64_t depth,
                              bool is_first, T* y, Access access) {
  constexpr auto d = tag_of<T>;
  VectorOf<T> sums[height][vectors];
  for_each_cell<height, vectors>([&](int r, int v) HWY_ATTR { sums[r][v] = hn::Zero(d); });
  for (int64_t k = 0; k < depth; ++k) {
    for_each_cell<height, vectors>([&](int r, int v) HWY_ATTR {
      sums[r][v] = hn::MulAdd(hn::Set(d, a[(r * sizes.depth) + k]),
                              hn::Load(d, panel + (((k * vectors) + v) * lanes_of<T>)), sums[r][v]);
    });
  }
  for_each_cell<height, vectors>([&](int r, int v) HWY_ATTR {
    T* to = y + (r * sizes.stride) + (v * lanes_of<T>);
    const auto before = is_first ? hn::Zero(d) : access.load(d, to);
    access.store(hn::Add(before, sums[r][v]), d, to);
  });
}

template <int vectors, class T, class Access>
void multiply_columns(const WideProduct sizes, const T* a, const T* b, T* y, Access access) {
  constexpr auto d = tag_of<T>;
  HWY_ALIGN T panel[panel_depth * vectors * lanes_of<T>];
  for (int64_t first = 0; first < sizes.depth; first += panel_depth) {
    const int64_t depth = HWY_MIN(panel_depth, sizes.depth - first);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t c = 0; c < vectors * lanes_of<T>; c += lanes_of<T>) {
        hn::Store(access.load(d, b + ((first + k) * sizes.stride) + c), d,
                  panel + (k * vectors * lanes_of<T>)+c);
      }
    }
    const auto tile = [&]<int height>(int64_t row) HWY_ATTR {
      multiply_tile<height, vectors>(sizes, a + (row * sizes.depth) + first, panel, depth,
                                     first == 0, y + (row * sizes.stride), access);
    };
    int64_t row = 0;
    for (; row + tile_rows <= sizes.rows; row += tile_rows)
      tile.template operator()<tile_rows>(row);
    for (; row < sizes.rows; ++row) tile.template operator()<1>(row);
  }
}

template <class T>
void multiply(const WideProduct& sizes, const T* a, const T* b, T* y) {
  constexpr int64_t width = tile_vectors * lanes_of<T>;
  int64_t c = 0;
  for (; c + width <= sizes.columns; c += width)
    multiply_columns<tile_vectors>(sizes, a, b + c, y + c, Whole{});
  for_each_vector_of<T>(sizes.columns - c, [&](int64_t i, auto access) HWY_ATTR {
    multiply_columns<1>(sizes, a, b + c + i, y + c + i, access);
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

template <class T>
void multiply_wide(const WideProduct& sizes, const T* a, const T* b, T* y) {
  HWY_EXPORT_T(targets, multiply<T>);
  HWY_DYNAMIC_DISPATCH_T(targets)(sizes, a, b, y);
}

template void multiply_wide(const WideProduct&, const double*, const double*, double*);
template void multiply_wide(const WideProduct&, const uint64_t*, const uint64_t*, uint64_t*);

}  // namespace onnxrun::simd
#endif
