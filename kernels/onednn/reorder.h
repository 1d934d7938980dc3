#pragma once

#include "kernels/core/routine.h"

namespace onnxrun {

/// Adds a oneDNN reorder if the copy is a large float32 transposition, which needs its tiling.
bool try_reorder(Routine& routine, const Operand& from, const Operand& to);

}  // namespace onnxrun
