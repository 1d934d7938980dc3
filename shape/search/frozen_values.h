// Traced sizes that went into values: a divisor, the index of a last step, the kernel of a global
// pool. They leave no mark on any shape, so a model whose axis was freed around one would run, and
// give wrong numbers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shape/search/trial.h"

namespace onnxrun {

/// A constant of a node, and the freed size that it looks like.
struct Lookalike {
  std::string constant;  ///< "the index 47"
  Dim size;
};

/// How many elements go into each of a sum's or a mean's. 1 for other nodes.
Dim reduced_size(const Node& node, const Inference& facts);

/// For an index, an end, a step, a kernel or a k that was most likely counted from an axis's size.
std::optional<Lookalike> frozen_position(const Node& node, const Trial& trial);

/// A warning for each node with a constant that looks like a size which the trial frees.
/// `is_trace_known` is false if the traced sizes were only inferred.
std::vector<Problem> find_frozen_values(const Trial& trial, bool is_trace_known);

/// Likewise for the sizes that the trial knows nothing of, where only the plainest cases count.
std::vector<Problem> find_suspect_values(const Trial& trial);

}  // namespace onnxrun
