#pragma once

#include "kernels/core/routine.h"

namespace onnxrun {

/// Adds a copy in tiles, if the two have one shape, but different innermost axes.
bool try_transposition(Routine& routine, const Operand& from, const Operand& to);

}  // namespace onnxrun
