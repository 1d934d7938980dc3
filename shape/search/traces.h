// Works out the sizes that a model was traced at, from what its constants demand.
#pragma once

#include <onnxrun/shapes.h>

#include <functional>
#include <vector>

#include "shape/facts/node_view.h"

namespace onnxrun {

/// Each of `equations` ties something that grows with the inputs to a number. Gives the sizes of
/// their symbols that meet them all, and break none of `conditions`. Of sizes that the equations
/// cannot tell apart, only the smallest is given.
/// It stops early once `goes_on` says no.
std::vector<Sizes> possible_traces(const std::vector<Requirement>& equations,
                                   const std::vector<Requirement>& conditions,
                                   const std::function<bool()>& goes_on);

}  // namespace onnxrun
