#pragma once

#include <onnxrun/shapes.h>

#include "graph/onnx/model_file.h"

namespace onnxrun {

/// Puts the taken branch in the place of each If whose condition is the same for all inputs.
std::vector<Change> inline_known_branches(ModelFile& file);

}  // namespace onnxrun
