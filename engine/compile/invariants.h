// The steps that would give the same results in every run at the same sizes, such as those that
// build a mask.
#pragma once

#include "engine/compile/plan.h"

namespace onnxrun {

/// Sets `Step::is_invariant` and `Slot::is_worth_keeping`, though not in subplans.
void mark_invariants(Plan& plan);

}  // namespace onnxrun
