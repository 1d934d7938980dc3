// Convolution loops that slide along a row of the result. None starts a thread.
#pragma once

#include <span>

#include "kernels/simd/product.h"

namespace onnxrun::simd {

/// Where one term of a sum finds its two factors, in elements.
struct Term {
  int64_t source;
  int64_t weight;
};

inline constexpr int64_t most_planar_filters = 4;
/// `convolve_planes` reads and writes up to so many elements more than it is asked for.
inline constexpr int64_t planar_overrun = 128;

struct PlanarFilters {
  const float* weights;
  /// From one filter to the next.
  int64_t stride;
  int64_t count;
  const float* bias;
  std::span<const Term> terms;
};

/// y[f * stride + i] = bias[f] + the sum of x[term.source + i] * filter f's [term.weight]
void convolve_planes(const float* x, const PlanarFilters& filters, float* y, int64_t stride,
                     int64_t count);

/// One row of a depthwise convolution of channels-last data.
struct DepthwiseRow {
  const float* x;
  const float* weights;
  /// For each row of the window that is not in the padding: its first pixel and its first tap.
  std::span<const Term> rows;
  int64_t channels;
  /// Along the row. The stride is 1 or 2, and the taps are dense.
  int64_t width;
  int64_t kernel;
  int64_t stride;
  int64_t pad;

  float* y;
  int64_t y_stride;
  int64_t count;
};

void convolve_depthwise(const DepthwiseRow& row, const Epilogue& epilogue);

}  // namespace onnxrun::simd
