// All that is wrong with a model's shapes, found without running it.
#pragma once

#include <vector>

#include "shape/sizes/analysis.h"

namespace onnxrun {

/// What stops every run on non-empty inputs.
std::vector<Problem> find_errors(const Analysis& analysis);

/// The warning for a rule of kind `frozen`.
Problem frozen_problem(const SizeRule& rule, const Analysis& analysis);

/// The public `check`.
Checkup examine(const Model& model, const Sizes& dims = {});

}  // namespace onnxrun
