// Elementwise steps for any type and strides, from which kernels compose their routines.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/map.h"
#include "kernels/simd/functions.h"

namespace onnxrun {

/// All of its functions in one pass over the data.
void add_formula(Routine& routine, const Formula& formula, const Operand& x, const Operand& y);

inline void add_unary(Routine& routine, const Unary& function, const Operand& x, const Operand& y) {
  add_formula(routine, {function}, x, y);
}

/// On `rows` runs of `count` elements, `stride` apart. `y` may be `x`.
void apply_unary(const Unary& function, const float* x, float* y, int64_t count, int64_t rows = 1,
                 int64_t stride = 0);

/// Broadcasts `a` and `b` to `y`, and computes in the type of `a`.
void add_binary(Routine& routine, Binary function, const Operand& a, const Operand& b,
                const Operand& y);

/// y = x * factor, with the factor in the precision of the computation.
void add_scaling(Routine& routine, const Operand& x, double factor, const Operand& y);

/// y += factor * x, on plain arrays.
template <class T>
void accumulate_scaled(const T* x, T factor, T* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] += factor * x[i];
}

double evaluate(const Unary& function, double x);

/// On arrays of `type`, which is a `compute_type`.
ChunkFunction binary_function(Binary function, DType type);

/// Applies the node's post-ops from `first` on to `y`, each in a pass of its own.
void add_epilogue(Routine& routine, const BindContext& node, const Operand& y, size_t first = 0);

}  // namespace onnxrun
