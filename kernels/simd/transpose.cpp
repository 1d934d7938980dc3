// Vectors of four are as fast here as wider ones, so this is compiled for the baseline alone.
// clang-format off
#include "kernels/simd/simd.h"
#include "kernels/simd/targets.h"
#include <hwy/highway.h>
// clang-format on

#include <cstring>

namespace onnxrun::simd {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::FixedTag<uint32_t, 4> quad;
constexpr hn::FixedTag<uint64_t, 2> halves;
constexpr hn::FixedTag<uint8_t, 16> bytes;

/// Copies from row r and column c of the source, which need not be aligned.
class Transposer {
 public:
  Transposer(const void* from, int64_t from_stride, void* to, int64_t to_stride)
      : from_(static_cast<const uint8_t*>(from)),
        from_stride_(from_stride),
        to_(static_cast<uint32_t*>(to)),
        to_stride_(to_stride) {}

  void one(int64_t r, int64_t c) const { std::memcpy(target(r, c), source(r, c), 4); }

  void four_by_four(int64_t r, int64_t c) const {
    const auto write_two = [&](int64_t column, auto top, auto bottom) {
      const auto x = hn::BitCast(halves, top);
      const auto y = hn::BitCast(halves, bottom);
      hn::StoreU(hn::BitCast(quad, hn::InterleaveLower(halves, x, y)), quad, target(r, column));
      hn::StoreU(hn::BitCast(quad, hn::InterleaveUpper(halves, x, y)), quad, target(r, column + 1));
    };
    const auto row0 = load(r, c);
    const auto row1 = load(r + 1, c);
    const auto row2 = load(r + 2, c);
    const auto row3 = load(r + 3, c);
    write_two(c, hn::InterleaveLower(quad, row0, row1), hn::InterleaveLower(quad, row2, row3));
    write_two(c + 2, hn::InterleaveUpper(quad, row0, row1), hn::InterleaveUpper(quad, row2, row3));
  }

  /// For a target with rows of two, as a shuffle of two groups of channels has.
  void two_by_four(int64_t c) const {
    hn::StoreInterleaved2(load(0, c), load(1, c), quad, target(0, c));
  }

 private:
  const uint8_t* source(int64_t r, int64_t c) const {
    return from_ + (4 * ((r * from_stride_) + c));
  }
  uint32_t* target(int64_t r, int64_t c) const { return to_ + (c * to_stride_) + r; }
  hn::Vec<decltype(quad)> load(int64_t r, int64_t c) const {
    return hn::BitCast(quad, hn::LoadU(bytes, source(r, c)));
  }

  const uint8_t* from_;
  int64_t from_stride_;
  uint32_t* to_;
  int64_t to_stride_;
};

}  // namespace

void transpose(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  const Transposer copy(from, from_stride, to, to_stride);
  const int64_t whole_columns = columns / 4 * 4;
  int64_t r = 0;
  if (rows == 2 && to_stride == 2) {
    for (int64_t c = 0; c < whole_columns; c += 4) copy.two_by_four(c);
    r = rows;
  }
  // Sixteen rows fill whole cache lines of the target, which matters where its stride is large.
  for (int64_t count = 0; r + 4 <= rows; r += count) {
    count = HWY_MIN((rows - r) / 4 * 4, 16);
    for (int64_t c = 0; c < whole_columns; c += 4) {
      for (int64_t i = r; i < r + count; i += 4) copy.four_by_four(i, c);
    }
  }
  for (; r < rows; ++r) {
    for (int64_t c = 0; c < whole_columns; ++c) copy.one(r, c);
  }
  for (int64_t c = whole_columns; c < columns; ++c) {
    for (r = 0; r < rows; ++r) copy.one(r, c);
  }
}

}  // namespace onnxrun::simd
