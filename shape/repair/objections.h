// The best trial of a search may still be no repair: it may leave a size frozen, or rest on a
// guess.
#pragma once

#include <vector>

#include "shape/search/trial.h"

namespace onnxrun {

/// The nodes that would keep the edited model from working at other sizes, other than by weights.
std::vector<Problem> find_objections(const Trial& trial);

}  // namespace onnxrun
