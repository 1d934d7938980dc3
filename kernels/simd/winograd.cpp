// clang-format off
#include "kernels/simd/product.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

constexpr int side = winograd_patch;
constexpr int tile_side = winograd_tile;
constexpr float a = winograd_near;
constexpr float b = winograd_far;

/// Along one axis. The points are 0, a, -a, b, -b and infinity.
template <class Read, class Write>
HWY_INLINE void spread(const Read& read, const Write& write) {
  V d[side];
  unrolled<side>([&](int i) HWY_ATTR { d[i] = read(i); });
  const auto at_end = [&](int i) HWY_ATTR {
    return hn::MulAdd(d[i], all(a * a * b * b),
                      hn::NegMulAdd(d[i + 2], all((a * a) + (b * b)), d[i + 4]));
  };
  const auto at_pair = [&](int i, float point, float other) HWY_ATTR {
    const V even = hn::NegMulAdd(d[2], all(other * other), d[4]);
    const V odd = hn::NegMulAdd(d[1], all(other * other), d[3]);
    write(i, hn::MulAdd(odd, all(point), even));
    write(i + 1, hn::NegMulAdd(odd, all(point), even));
  };
  write(0, at_end(0));
  at_pair(1, a, b);
  at_pair(3, b, a);
  write(5, at_end(1));
}

template <class Read, class Write>
HWY_INLINE void collect(const Read& read, const Write& write) {
  V m[side];
  unrolled<side>([&](int i) HWY_ATTR { m[i] = read(i); });
  const V even_a = hn::Add(m[1], m[2]);
  const V odd_a = hn::Sub(m[1], m[2]);
  const V even_b = hn::Add(m[3], m[4]);
  const V odd_b = hn::Sub(m[3], m[4]);
  write(0, hn::Add(hn::Add(even_a, even_b), m[0]));
  write(1, hn::MulAdd(odd_a, all(a), hn::Mul(odd_b, all(b))));
  write(2, hn::MulAdd(even_a, all(a * a), hn::Mul(even_b, all(b * b))));
  write(3, hn::MulAdd(odd_a, all(a * a * a), hn::MulAdd(odd_b, all(b * b * b), m[5])));
}

void winograd_input(const float* x, const Patch& patch, const float* zeros, float* products,
                    int64_t stride) {
  const float* pixels[side][side];
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      const bool is_inside =
          row >= patch.top && row < patch.bottom && column >= patch.left && column < patch.right;
      pixels[row][column] =
          is_inside ? x + (patch.origin + (row * patch.row_stride) + (column * patch.channels))
                    : zeros;
    }
  }
  for_each_vector(patch.channels, [&](int64_t channel, auto access) HWY_ATTR {
    V halfway[side][side];
    for (int row = 0; row < side; ++row) {
      spread([&](int i) HWY_ATTR { return access.load(pixels[row][i] + channel); },
             [&](int i, V value) HWY_ATTR { halfway[i][row] = value; });
    }
    for (int column = 0; column < side; ++column) {
      float* to = products + (column * side * stride) + channel;
      spread([&](int i) HWY_ATTR { return halfway[column][i]; },
             [&](int i, V value) HWY_ATTR { store(value, to + (i * stride)); });
    }
  });
}

void winograd_output(const float* products, int64_t stride, float* y, const Patch& place,
                     const Epilogue& last) {
  const Patch tile = place;
  const Epilogue epilogue = last;
  for_each_vector(tile.channels, [&](int64_t channel, auto access) HWY_ATTR {
    V halfway[tile_side][side];
    for (int column = 0; column < side; ++column) {
      const float* from = products + (column * side * stride) + channel;
      collect([&](int i) HWY_ATTR { return load(from + (i * stride)); },
              [&](int i, V value) HWY_ATTR { halfway[i][column] = value; });
    }
    for (int row = 0; row < tile.bottom; ++row) {
      collect([&](int i) HWY_ATTR { return halfway[row][i]; },
              [&](int i, V value) HWY_ATTR {
                const int64_t offset =
                    tile.origin + (row * tile.row_stride) + (i * tile.channels) + channel;
                if (i < tile.right)
                  access.store(with_epilogue(value, epilogue, channel, offset, access), y + offset);
              });
    }
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(winograd_input);
void winograd_input(const float* x, const Patch& patch, const float* zeros, float* products,
                    int64_t stride) {
  HWY_DYNAMIC_DISPATCH(winograd_input)(x, patch, zeros, products, stride);
}

HWY_EXPORT(winograd_output);
void winograd_output(const float* products, int64_t stride, float* y, const Patch& tile,
                     const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(winograd_output)(products, stride, y, tile, epilogue);
}

}  // namespace onnxrun::simd
#endif
