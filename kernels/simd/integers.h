// The inner loops for tensors of int8 and uint8. None starts a thread.
#pragma once

#include <span>

#include "kernels/simd/product.h"

namespace onnxrun::simd {

/// A panel of quantized weights is always this many vectors wide.
inline constexpr int64_t quantized_panel_vectors = 2;
/// The length of a run of integers is a multiple of this.
inline constexpr int64_t integer_run_unit = 4;

/// How many inputs this CPU multiplies in a word of 32 bits without saturating: four of 8 bits if
/// it has AVX-512 VNNI or AVX-VNNI, and else two of 16 bits.
int64_t inputs_per_word();

/// Like `Rows`, of inputs from 0 to 255, with any padding in memory.
struct IntegerRows {
  const void* x;
  void* y;
  int64_t count;
  /// 2, or what `inputs_per_word` says.
  int64_t per_word;
  const Position* positions = nullptr;
  int64_t x_stride = 0;
  int64_t y_stride = 0;
  const int64_t* run_offsets = &single_tap;
  int64_t runs = 1;
  int64_t length;
};

struct IntegerPanel {
  /// `per_word` rows at a time, with those weights of each column side by side.
  const int8_t* weights;
  int64_t width;
};

/// A matrix that is the product of a column and a row. Zero points add such terms to the sums.
struct OuterProduct {
  const int32_t* by_row;
  const int32_t* by_column;
};

/// How real numbers are stored as int8 or uint8.
struct ByteFormat {
  float scale = 1;
  int32_t zero_point = 0;
  bool is_signed = false;
};

struct IntegerEpilogue {
  enum class Result { sums, reals, quantized };

  Result result;
  /// Added to the exact sums: one for each column.
  const int32_t* offsets;
  /// Subtracted from them.
  std::span<const OuterProduct> corrections;
  /// What makes real numbers of them: one for each column.
  const float* scales = nullptr;
  Epilogue real;
  ByteFormat format;
};

/// Exact on every CPU. Its sums wrap as int32 does.
void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerEpilogue& epilogue);

/// y = saturate(round(x / scale) + zero_point). NaN gives the lowest value.
void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count);

void quantize(const float* x, const ByteFormat& format, uint8_t* y, int64_t count);

/// Widens [low, high] to hold all of x but its NaNs.
void extend_range(const float* x, int64_t count, float& low, float& high);

/// y = quantize(dequantize(a) + dequantize(b)). `formats` are those of a, b and y.
void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count);

/// y[i] = table[x[i]]
void look_up(const uint8_t* x, const uint8_t* table, uint8_t* y, int64_t count);

/// A dense matrix of int8 or uint8. An int8 is read as a uint8 that is larger by 128.
struct ByteMatrix {
  /// With no more rows, a column's sum of squares fits an int32.
  static constexpr int64_t most_rows = 1 << 15;

  const uint8_t* data;
  int64_t rows;
  int64_t columns;
  bool is_signed;
};

/// The sum of each column, and that of its squares.
void sum_byte_columns(const ByteMatrix& x, int32_t* sums, int32_t* squares);
/// y[r][c] = quantize((x[r][c] - means[c]) * factors[c] + shifts[c]), with a scale of 1.
void normalize_byte_columns(const ByteMatrix& x, const float* means, const float* factors,
                            const float* shifts, const ByteFormat& format, uint8_t* y);

}  // namespace onnxrun::simd
