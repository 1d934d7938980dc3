// The model's number of the standard opset, where it is missing or too low. libonnx's converter is
// no help, since it changes the results of some operators.
#pragma once

#include "graph/onnx/model_file.h"

namespace onnxrun {

/// Takes the opset from the forms of the nodes. Throws if their meaning depends on the choice.
std::vector<Breach> supply_missing_opset(ModelFile& file);

/// If the forms of some nodes show that the number was edited, it may mislead about others.
std::vector<Breach> find_relabelled_softmaxes(const Model& model, int64_t opset);

/// Raises the opset to what the newest node needs, and keeps the meaning of all others.
std::vector<Breach> raise_opset(ModelFile& file);

}  // namespace onnxrun
