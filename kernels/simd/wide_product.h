// The inner loop of matrix products whose elements have 64 bits.
#pragma once

#include <cstdint>

namespace onnxrun::simd {

/// Parts of row-major matrices: `a` has rows of `depth`, and those of `b` and `y` lie `stride`
/// apart.
struct WideProduct {
  int64_t rows;
  int64_t depth;  ///< At least 1.
  int64_t columns;
  int64_t stride;
};

/// y = a * b. T is double, or uint64_t, which wraps and so serves signed integers too.
template <class T>
void multiply_wide(const WideProduct& sizes, const T* a, const T* b, T* y);

}  // namespace onnxrun::simd
