// Elementwise steps for any type and strides, from which kernels compose their routines.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/map.h"
#include "kernels/simd/functions.h"

namespace onnxrun {

void add_unary(Routine& routine, const Unary& function, const Operand& x, const Operand& y);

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

/// The function of a post-op that takes no operand.
Unary to_unary(const PostOp& step);

/// Applies the node's epilogue to `y` as separate passes, for kernels that could not fuse it.
void add_epilogue(Routine& routine, const BindContext& node, const Operand& y);

}  // namespace onnxrun
