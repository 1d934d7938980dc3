// Traced sizes that went into values: a divisor, the index of a last step, the kernel of a global
// pool. They leave no mark on any shape, so a model whose axis was freed around one would run, and
// give wrong numbers.
#pragma once

#include <vector>

#include "shape/repair/trial.h"

namespace onnxrun {

/// A warning for each node with a constant that looks like a size which the trial frees.
/// `is_trace_known` is false if the traced sizes were only inferred.
std::vector<Problem> find_frozen_values(const Trial& trial, bool is_trace_known);

}  // namespace onnxrun
