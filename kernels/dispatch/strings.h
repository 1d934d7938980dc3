// Strings in the operators that are not about strings. Those that only move or compare elements run
// on numbers that stand in for them, so no other kernel needs to know of strings.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun {

/// Takes the place of a node's own kernel.
const Kernel& string_kernel();

}  // namespace onnxrun
