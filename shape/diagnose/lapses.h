// What onnxrun runs because it has one possible meaning, although the standard forbids it or its
// author can hardly have wanted it.
#pragma once

#include <vector>

#include "shape/sizes/analysis.h"

namespace onnxrun {

/// Whether an If or a Loop has a condition that is a number, and not a bool.
bool has_odd_condition(const Node& node, const Inference& facts);

/// Whether a Gemm always gets a vector as A.
bool multiplies_vector(const Node& node, const Inference& facts);

/// A warning for each.
std::vector<Problem> find_lapses(const Analysis& analysis);

}  // namespace onnxrun
