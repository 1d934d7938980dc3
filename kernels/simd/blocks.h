// The inner loops for weights of a few bits, which have a scale for each block of a column.
// None starts a thread.
#pragma once

#include "kernels/simd/integers.h"

namespace onnxrun::simd {

/// Each array has rows of `quantized_panel_vectors` vectors.
struct BlockPanel {
  /// A word holds the next few weights of its column, from the low bits up.
  const int32_t* words;
  /// These have a row for each block. Without zero points, zero is the middle of the range.
  const float* scales;
  const uint8_t* zero_points;
  int64_t width;
  int64_t blocks;
  int64_t block_size;
  int bits;
};

/// Writes the panel as `multiply` takes it, with all of its blocks.
void dequantize_panel(const BlockPanel& panel, float* to);

/// So many products of 4 and 8 bits add up without overflow in two sums of 16 bits.
inline constexpr int64_t longest_group = 32;

/// Inputs as the products with weights of 4 bits take them. A row is cut into equal groups, which
/// are as long as a block or as `longest_group`.
struct PreparedRows {
  /// Floats, or int8.
  void* values;
  /// For each group, the sum of its real values, and then the scale of its int8.
  float* groups;
  int64_t group_count;
  int64_t group_size;
  bool is_rounded;
};

/// Fills row `row` from `x`, which is taken to go on with zeros.
void prepare_row(const float* x, int64_t length, const PreparedRows& rows, int64_t row);

/// y = rows * panel, for `count` rows from `first` on. `y` and the residual begin at that row.
void multiply_nibbles(const PreparedRows& rows, int64_t first, int64_t count,
                      const BlockPanel& panel, float* y, int64_t y_stride,
                      const Epilogue& epilogue);

}  // namespace onnxrun::simd
