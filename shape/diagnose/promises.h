// An axis of an output that bears the name of an input's axis promises to have that size. Where it
// does not, either the model is at fault, or the name is a careless label.
#pragma once

#include <vector>

#include "shape/sizes/analysis.h"

namespace onnxrun {

struct BrokenPromise {
  TensorAxis at;
  /// The node whose list of sizes breaks it. Null if only strides round the size, or the like.
  const Node* culprit;
};

/// Leaves out the labels: names on a size that the weights fix, or that never equals its namesake,
/// as a height behind a stride of 2 does. No traced run can have borne those out.
std::vector<BrokenPromise> find_broken_promises(const Analysis& analysis);

/// Requires a culprit.
Problem describe(const BrokenPromise& promise, const Analysis& analysis);

}  // namespace onnxrun
