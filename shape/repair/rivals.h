#pragma once

#include "shape/repair/evidence.h"
#include "shape/search/search.h"

namespace onnxrun {

/// Runs the repairs that are equally good. If their results differ, it lists what sets them apart.
std::vector<Problem> find_rivals(const Solutions& solutions, const ModelFile& file,
                                 const Loader& load);

}  // namespace onnxrun
