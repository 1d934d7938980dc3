// Chosen elements of each row of a product, as attention with relative positions needs them.
#pragma once

#include "kernels/core/routine.h"

namespace onnxrun {

/// y[..., i, j] = matmul(a, b)[..., i, indices[..., i, j]], in float32. `y` is row-major, and the
/// indices broadcast to it.
void add_gathered_product(Routine& routine, const Operand& a, const Operand& b,
                          const Operand& indices, const Operand& y);

}  // namespace onnxrun
