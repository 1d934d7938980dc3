// All that is wrong with a model's shapes, found without running it.
#pragma once

#include <vector>

#include "graph/onnx/model_file.h"
#include "shape/sizes/analysis.h"

namespace onnxrun {

/// What stops every run on non-empty inputs.
std::vector<Problem> find_errors(const Analysis& analysis);

/// The warning for a rule of kind `frozen`.
Problem frozen_problem(const SizeRule& rule, const Analysis& analysis);

Problem problem_of(const Breach& breach, const Model& model);

/// The public `check`. It mends the file's breaches to see what lies behind them.
Checkup examine(ModelFile& file, const Sizes& dims = {});

}  // namespace onnxrun
