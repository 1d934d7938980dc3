// Makes a file standard ONNX, as far as its breaches have one meaning. `repair` saves the result.
// `check` reports the breaches, and looks at the result for the faults that they hide.
#pragma once

#include "graph/onnx/model_file.h"

namespace onnxrun {

/// Returns all that it has found, mended or not.
std::vector<Breach> conform(ModelFile& file);

/// Whether `conform` has a remedy for a node of the model.
bool can_conform(const Model& model, const Node& node);

}  // namespace onnxrun
