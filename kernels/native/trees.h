// Tree ensembles, walked without a branch that depends on the data.
#pragma once

#include "kernels/core/implementation.h"

namespace onnxrun {

Prepared tree_traversal(const PrepareContext& node);

}  // namespace onnxrun
