// clang-format off
#include "kernels/simd/integers.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/integers.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include "graph/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

constexpr int vectors = quantized_panel_vectors;
constexpr int64_t panel_width = vectors * lanes;
/// Its sums, the weights, an input and a product fill the sixteen registers of AVX2.
constexpr int tallest_tile = 6;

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
                        const IntegerFinish& finish)
      : rows_(rows), panel_(panel), finish_(finish) {}

  void run() {
    // While the tiles go over this panel, they fetch the next one bit by bit.
    ahead_ =
        reinterpret_cast<uintptr_t>(panel_.weights) + (rows_.runs * rows_.length * panel_width);
    ahead_step_ = divide_up(integer_run_unit * panel_width, HWY_MAX(rows_.count / tallest_tile, 1));

    bool is_symmetric = true;
    for (int64_t column = 0; column < panel_.width; ++column) {
      zero_points_[2 * column] = zero_points_[(2 * column) + 1] = panel_.zero_points[column];
      is_symmetric &= panel_.zero_points[column] == 0;
    }
    return is_symmetric ? run_tiles<true>() : run_tiles<false>();
  }

 private:
  template <bool is_symmetric>
  void run_tiles() {
    int64_t row = 0;
    for (; row + tallest_tile <= rows_.count; row += tallest_tile)
      tile<tallest_tile, is_symmetric>(row);
    for (; row + 2 <= rows_.count; row += 2) tile<2, is_symmetric>(row);
    if (row < rows_.count) tile<1, is_symmetric>(row);
  }

  template <int height, bool is_symmetric>
  HWY_NOINLINE void tile(int64_t first) {
    VInt sums[height][vectors];
    for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR { sums[r][c] = hn::Zero(ints); });
    const int16_t* inputs[height];
    unrolled<height>([&](int r) {
      inputs[r] = rows_.x + (rows_.positions != nullptr ? rows_.positions[first + r].source
                                                        : (first + r) * rows_.x_stride);
    });
    const int8_t* weights = panel_.weights;
    const auto accumulate = [&](int64_t k) HWY_ATTR {
      hn::Vec<decltype(shorts)> pairs[vectors];
      unrolled<vectors>([&](int c) HWY_ATTR {
        pairs[c] = hn::PromoteTo(
            shorts, hn::LoadU(hn::Rebind<int8_t, decltype(shorts)>(), weights + (2 * c * lanes)));
        if (!is_symmetric)
          pairs[c] = hn::Sub(pairs[c], hn::Load(shorts, zero_points_ + (2 * c * lanes)));
      });
      unrolled<height>([&](int r) HWY_ATTR {
        const auto x = hn::BitCast(shorts, all_words(inputs[r] + k));
        unrolled<vectors>([&](int c) HWY_ATTR {
          sums[r][c] = hn::Add(sums[r][c], hn::WidenMulPairwiseAdd(ints, x, pairs[c]));
          pin(sums[r][c]);
        });
      });
      weights += 2 * panel_width;
    };

    uintptr_t ahead = ahead_;
    for (int64_t run = 0; run < rows_.runs; ++run) {
      const int64_t end = rows_.run_offsets[run] + rows_.length;
      for (int64_t k = rows_.run_offsets[run]; k < end;
           k += integer_run_unit, ahead += ahead_step_) {
        accumulate(k);
        accumulate(k + 2);
        prefetch(ahead);
      }
    }
    ahead_ = ahead;
    for_each_cell<height, vectors>(
        [&](int r, int c) HWY_ATTR { hn::Store(sums[r][c], ints, sums_[r] + (c * lanes)); });
    write(first, height);
  }

  /// Calls `body(sums, column, offset, access)` for each vector of the latest tile.
  template <class Body>
  HWY_INLINE void for_each_result(int64_t first, int64_t height, const Body& body) const {
    const Position* positions = rows_.positions;
    const int64_t stride = rows_.y_stride;
    for_each_vector(panel_.width, [&](int64_t column, auto access) HWY_ATTR {
      const VInt offset =
          finish_.offsets != nullptr ? access.load(ints, finish_.offsets + column) : hn::Zero(ints);
      for (int64_t r = 0; r < height; ++r) {
        const int64_t target =
            positions != nullptr ? positions[first + r].target : (first + r) * stride;
        body(hn::Add(hn::Load(ints, sums_[r] + column), offset), column, target + column, access);
      }
    });
  }

  HWY_NOINLINE void write(int64_t first, int64_t height) const {
    // Copies, since a store of bytes might alias the members.
    void* const y = rows_.y;
    const auto real = [scales = finish_.scales, finish = finish_.real](
                          VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
      return finished(hn::Mul(hn::ConvertTo(tag, sums), access.load(scales + column)), finish,
                      column, offset, access);
    };
    if (finish_.result == IntegerFinish::Result::sums) {
      for_each_result(first, height, [&](VInt sums, int64_t, int64_t offset, auto access) HWY_ATTR {
        access.store(sums, ints, static_cast<int32_t*>(y) + offset);
      });
    } else if (finish_.result == IntegerFinish::Result::reals) {
      for_each_result(
          first, height, [&](VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
            access.store(real(sums, column, offset, access), static_cast<float*>(y) + offset);
          });
    } else {
      const auto [scale, zero_point, is_signed] = finish_.format;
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
  HWY_ALIGN int16_t zero_points_[2 * panel_width] = {};
  const IntegerRows& rows_;
  const IntegerPanel& panel_;
  const IntegerFinish& finish_;
  uintptr_t ahead_ = 0;
  uintptr_t ahead_step_ = 0;
};

void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerFinish& finish) {
  IntegerMultiplication(rows, panel, finish).run();
}

void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Saturation saturated(access.load(zero_points + i), is_signed);
    access.store(saturated(hn::Div(access.load(x + i), access.load(scales + i))), bytes, y + i);
  });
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

HWY_EXPORT(multiply_integers);
void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerFinish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(rows, panel, finish);
}

HWY_EXPORT(quantize);
void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize)(x, scales, zero_points, is_signed, y, count);
}

HWY_EXPORT(add_quantized);
void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_quantized)(a, b, formats, y, count);
}

}  // namespace onnxrun::simd
#endif
