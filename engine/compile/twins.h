// Steps that differ in nothing but their operands, as those of a network's layers do. Where those
// have the same facts too, one binding serves them all.
#pragma once

#include "engine/compile/plan.h"

namespace onnxrun {

/// Sets `Step::twin`, though not in subplans.
void find_twins(Plan& plan);

}  // namespace onnxrun
