// The inner loops for tensors of int8 and uint8. None starts a thread.
#pragma once

#include "kernels/simd/product.h"

namespace onnxrun::simd {

/// A panel of quantized weights is always this many vectors wide.
inline constexpr int64_t quantized_panel_vectors = 2;
/// The length of a run of integers is a multiple of this.
inline constexpr int64_t integer_run_unit = 4;

/// Like `Rows`, with the zero point taken out, and with any padding as real zeros.
struct IntegerRows {
  const int16_t* x;
  void* y;
  int64_t count;
  const Position* positions = nullptr;
  int64_t x_stride = 0;
  int64_t y_stride = 0;
  const int64_t* run_offsets = &single_tap;
  int64_t runs = 1;
  int64_t length;
};

struct IntegerPanel {
  /// Two rows at a time, with the two weights of each column side by side.
  const int8_t* weights;
  int64_t width;
  /// One for each column.
  const int16_t* zero_points;
};

/// How real numbers are stored as int8 or uint8.
struct ByteFormat {
  float scale = 1;
  int32_t zero_point = 0;
  bool is_signed = false;
};

struct IntegerFinish {
  enum class Result { sums, reals, quantized };

  Result result;
  /// Added to the exact sums: one for each column, or null.
  const int32_t* offsets = nullptr;
  /// What makes real numbers of them: one for each column.
  const float* scales = nullptr;
  Finish real;
  ByteFormat format;
};

/// Exact on every CPU: it multiplies elements of 16 bits, and its sums wrap as int32 does.
void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerFinish& finish);

/// y = saturate(round(x / scale) + zero_point). NaN gives the lowest value.
void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count);

/// y = quantize(dequantize(a) + dequantize(b)). `formats` are those of a, b and y.
void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count);

}  // namespace onnxrun::simd
