// Products of float32 matrices, computed in 16-bit integers. None starts a thread.
//
// A run of floats is cut into blocks. A block becomes pairs of int16, each in a word of 32 bits,
// and then one float32, its scale. The scale bounds the block's 2-norm, so by the inequality of
// Cauchy and Schwarz no sum over a block can pass an int32. Words are addressed as floats.
#pragma once

#include "graph/core/rounding.h"
#include "kernels/simd/product.h"

namespace onnxrun::simd {

/// Rounding errors grow with the root of a block's length, and each block costs a conversion.
inline constexpr int64_t longest_int16_block = 256;

constexpr int64_t int16_blocks(int64_t length) { return divide_up(length, longest_int16_block); }
/// What a run of so many floats takes.
constexpr int64_t int16_words(int64_t length) {
  return divide_up(length, 2) + int16_blocks(length);
}

/// What a long product takes on this CPU, as a share of its time in floats.
double int16_time();
/// Nothing below may be called unless this holds.
inline bool has_fast_int16() { return int16_time() < 1; }

/// Converts each row of a left operand. `to` may be the rows themselves. A block that has a NaN or
/// an infinity gets a scale of NaN.
void rows_to_int16(const Strip& rows, float* to, int64_t to_stride);

/// Likewise, in place too, for each column of `length` rows of a panel of whole vectors.
void columns_to_int16(const float* panel, int64_t length, int64_t width, float* to);

/// Like `multiply`, for operands that are converted run by run. `rows.length` counts floats, and
/// the offsets count words. The bits of a row never depend on the other rows.
void multiply_int16(const Rows& rows, const float* panel, int64_t width, const Epilogue& epilogue);

}  // namespace onnxrun::simd
