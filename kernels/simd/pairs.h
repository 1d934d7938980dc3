// Functions of two dense arrays of one type, which is float32, float64, int64 or uint64.
#pragma once

#include <onnxrun/dtype.h>

#include "kernels/simd/functions.h"

namespace onnxrun::simd {

/// `inputs` has two arrays. `output` may be one of them if it has their type.
using PairLoop = void (*)(const void* const* inputs, void* output, int64_t count);

enum class Comparison { equal, less, less_or_equal, greater, greater_or_equal };

/// Its output is bool.
PairLoop comparison_loop(Comparison comparison, DType type);

/// For the types of 64 bits, and add, subtract, multiply, minimum or maximum. Else it gives null.
/// Integers wrap, and a NaN is both the minimum and the maximum.
PairLoop wide_binary_loop(Binary function, DType type);

}  // namespace onnxrun::simd
