// Holds feeds against what the model declares, and says how to mend those that do not fit.
#pragma once

#include <onnxrun/session.h>

#include <vector>

#include "graph/ir/ir.h"

namespace onnxrun {

/// The feeds for `inputs`, in that order. Throws if one is missing, surplus or does not fit.
std::vector<Tensor> match_feeds(const Model& model, const std::vector<ValueId>& inputs,
                                const Feeds& feeds);

}  // namespace onnxrun
