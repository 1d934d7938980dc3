#pragma once

#include "graph/onnx/model_file.h"
#include "shape/search/trial.h"

namespace onnxrun {

/// Writes a trial's edits into the file whose outline it was made on.
std::vector<Change> apply_edits(const Trial& trial, ModelFile& file);

}  // namespace onnxrun
