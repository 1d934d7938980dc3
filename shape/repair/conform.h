#pragma once

#include <onnxrun/shapes.h>

#include <vector>

#include "graph/onnx/model_file.h"

namespace onnxrun {

/// Mends the lapses of shape/diagnose/lapses.h that keep other runtimes from running the model, and
/// writes the corrections of shape/diagnose/corrections.h.
std::vector<Change> conform(ModelFile& file);

}  // namespace onnxrun
