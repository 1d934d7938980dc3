// Reductions of the rows or the columns of a matrix of float32, float64, int32, int64 or uint64.
#pragma once

#include <onnxrun/dtype.h>

#include "kernels/simd/functions.h"

namespace onnxrun::simd {

/// Element i of line n is `data[n * spacing + i * step]`, and one of those two strides is 1.
struct Lines {
  DType type;
  const void* data;
  int64_t count;
  int64_t spacing;
  int64_t length;  ///< At least 1.
  int64_t step;
};

/// `function` is add, multiply, minimum or maximum. Products are taken in order, since another
/// order may overflow. A line's result does not depend on the lines that come with it.
void fold_lines(Binary function, const Lines& lines, void* results);

/// The position of each line's first or last extreme, where a NaN beats every number. Positions
/// must fit a signed integer as wide as an element.
void find_extremes(bool largest, bool last, const Lines& lines, int64_t* positions);

}  // namespace onnxrun::simd
