// clang-format off
#include "kernels/simd/simd.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/transpose.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include <bit>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// The source need not be aligned.
struct Transposition {
  const uint8_t* from;
  int64_t from_stride;
  uint32_t* to;
  int64_t to_stride;

  HWY_INLINE Transposition at(int64_t row, int64_t column) const {
    return {from + (4 * ((row * from_stride) + column)), from_stride,
            to + (column * to_stride) + row, to_stride};
  }
};

/// Each perfect shuffle moves one bit of the row's number into that of the lane. The vectors go
/// `step` apart: for a square, to its rows.
template <int height, int width>
HWY_INLINE void transpose_tile(const Transposition& tile, int64_t step) {
  const hn::CappedTag<uint32_t, width> words;
  hn::Vec<decltype(words)> rows[height];
  unrolled<height>([&](int r) HWY_ATTR {
    rows[r] = hn::BitCast(
        words, hn::LoadU(hn::Repartition<uint8_t, decltype(words)>(), tile.at(r, 0).from));
  });
  unrolled<std::countr_zero(unsigned{height})>([&](int) HWY_ATTR {
    hn::Vec<decltype(words)> shuffled[height];
    unrolled<height / 2>([&](int r) HWY_ATTR {
      shuffled[2 * r] = hn::InterleaveWholeLower(words, rows[r], rows[r + (height / 2)]);
      shuffled[(2 * r) + 1] = hn::InterleaveWholeUpper(words, rows[r], rows[r + (height / 2)]);
    });
    unrolled<height>([&](int r) HWY_ATTR { rows[r] = shuffled[r]; });
  });
  unrolled<height>([&](int r) HWY_ATTR { hn::StoreU(rows[r], words, tile.to + (r * step)); });
}

/// In squares of that side, of which the last ones overlap their neighbours.
template <int side>
HWY_NOINLINE void transpose_squares(Transposition whole, int64_t rows, int64_t columns) {
  // Sixteen rows fill whole cache lines of the target, which matters where its stride is large.
  for (int64_t first = 0; first < rows; first += 16) {
    for (int64_t c = 0; c < columns; c += side) {
      for (int64_t r = first; r < HWY_MIN(first + 16, rows); r += side)
        transpose_tile<side, side>(whole.at(HWY_MIN(r, rows - side), HWY_MIN(c, columns - side)),
                                   whole.to_stride);
    }
  }
}

void transpose(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  const Transposition whole{static_cast<const uint8_t*>(from), from_stride,
                            static_cast<uint32_t*>(to), to_stride};
  const int64_t shorter = HWY_MIN(rows, columns);
  if (shorter >= lanes) return transpose_squares<lanes>(whole, rows, columns);
  if (shorter >= 8) return transpose_squares<HWY_MIN(8, lanes)>(whole, rows, columns);
  if (shorter >= 4) return transpose_squares<4>(whole, rows, columns);
  if (rows == 2 && to_stride == 2 && columns >= lanes) {
    for (int64_t c = 0; c < columns; c += lanes)
      transpose_tile<2, lanes>(whole.at(0, HWY_MIN(c, columns - lanes)), lanes);
    return;
  }
  // The inner loop is the longer.
  for (int64_t i = 0; i < shorter; ++i) {
    for (int64_t j = 0; j < HWY_MAX(rows, columns); ++j) {
      const Transposition one = rows == shorter ? whole.at(i, j) : whole.at(j, i);
      std::memcpy(one.to, one.from, 4);
    }
  }
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(transpose);
void transpose(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose)(from, from_stride, to, to_stride, rows, columns);
}

}  // namespace onnxrun::simd
#endif
