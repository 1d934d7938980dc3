// The names by which a caller may ask for tensors from inside a model.
#pragma once

#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace onnxrun {

/// The outputs of the main graph's node of that name. Just the name, if it is a tensor's or no
/// node's.
std::vector<std::string> tensors_named_by(const Model& model, const std::string& name);

/// Throws an Error unless the main graph has a tensor of that name.
ValueId find_tensor(const Model& model, const std::string& name);

}  // namespace onnxrun
