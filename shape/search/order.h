#pragma once

#include "graph/ir/ir.h"

namespace onnxrun {

/// Moves each Resize and Slice, and the nodes that only follow from it, down to where their result
/// meets another tensor. The search then knows that tensor's sizes when it comes to them.
Model with_late_resizes(Model model);

}  // namespace onnxrun
