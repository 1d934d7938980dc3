#pragma once

#include <onnxrun/shapes.h>

#include "graph/onnx/model_file.h"

namespace onnxrun {

/// Corrects the file's annotations, and adds those that are missing.
std::vector<Change> annotate(ModelFile& file);

/// A warning for each input and output that is still declared without a shape.
std::vector<Problem> find_unknown_ranks(const Model& model);

}  // namespace onnxrun
