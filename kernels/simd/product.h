// The inner loops of matrix products, convolutions and pooling. They take their sizes as arguments,
// so a new shape costs nothing. None starts a thread.
#pragma once

#include <cmath>
#include <cstdint>

namespace onnxrun::simd {

struct Registers {
  int64_t lanes;
  /// How many columns of a product fit in them at once. A multiple of `lanes`.
  int64_t panel_width;
};

Registers registers();

/// What happens to a result before it leaves the registers: clamp(sum + bias + residual).
struct Epilogue {
  const float* bias = nullptr;      ///< One for each column, or null.
  const float* residual = nullptr;  ///< Laid out like the result, or null.
  float low = -INFINITY;
  float high = INFINITY;

  bool operator==(const Epilogue&) const = default;
};

/// One position of a window. Offsets are in elements.
struct Position {
  int64_t source;
  int64_t target;
  /// Bit i is set if tap i falls into the padding.
  uint64_t outside;
};

/// With more taps than this, padding cannot be told by `Position::outside`.
inline constexpr int64_t most_masked_taps = 64;
/// The offsets of a row that is read in one run.
inline constexpr int64_t single_tap = 0;

/// The rows of a left operand and of the result. Each row is read in runs, one for each tap.
struct Rows {
  const float* x;
  float* y;
  int64_t count;
  /// If null, the rows are evenly spaced by the two strides.
  const Position* positions = nullptr;
  int64_t x_stride = 0;
  int64_t y_stride = 0;

  const int64_t* tap_offsets = &single_tap;
  int64_t taps = 1;
  /// The length of a run.
  int64_t length;
  /// A run to read in the place of a tap that is outside.
  const float* padding = nullptr;
  /// Sums each row in order, so that its bits do not depend on which rows it is computed with.
  bool sums_in_order = false;
};

/// y = rows * panel, for `width` columns up to `panel_width`. The panel has a row for each element
/// of each run, padded with zeros to whole vectors. The memory behind it is prefetched.
void multiply(const Rows& rows, const float* panel, int64_t width, const Epilogue& epilogue);

/// Likewise for evenly spaced rows, and a panel whose rows lie `stride` apart. They must be
/// readable up to whole vectors. It prefetches the next rows of the left operand instead.
void multiply_strided(const Rows& rows, const float* panel, int64_t stride, int64_t width,
                      const Epilogue& epilogue);

/// Rows of a matrix that is not packed.
struct Strip {
  const float* data;
  int64_t count;
  int64_t stride;
  int64_t length;
};

/// A Strip that is read once from memory, while the rows that follow it are prefetched.
struct StreamedStrip : Strip {
  /// If not 0, as many elements are prefetched in one run instead, from so far behind `data`.
  int64_t next_run = 0;
};

/// For a few rows of `x`, y[j][r] = the sum of x[j][i] * strip[r][i]
void dot_rows(const Strip& x, const StreamedStrip& strip, float* y, int64_t y_stride);
/// Likewise, y[j][i] += the sum of x[j][r] * strip[r][i]
void accumulate_rows(const Strip& x, const StreamedStrip& strip, float* y, int64_t y_stride);

/// These treat each of the `length` channels by itself, and need `positions`.
/// `weights` has a run for each tap.
void convolve_depthwise(const Rows& rows, const float* weights, const Epilogue& epilogue);
/// Likewise for groups of `width` channels, which must divide the lanes. For each tap, `weights`
/// has a run for each channel of a group.
void convolve_groups(const Rows& rows, const float* weights, int64_t width,
                     const Epilogue& epilogue);
/// A NaN wins.
void pool_maximum(const Rows& rows);
void pool_mean(const Rows& rows, bool counts_padding);

}  // namespace onnxrun::simd
