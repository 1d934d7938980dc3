// Nodes that the standard allows, although their author can hardly have wanted what they do.
#pragma once

#include <vector>

#include "shape/sizes/analysis.h"

namespace onnxrun {

/// A warning for each.
std::vector<Problem> find_lapses(const Analysis& analysis);

}  // namespace onnxrun
