// Reads the trees of an ensemble from a node's attributes, and refuses those that are malformed.
#pragma once

#include "graph/onnx/parts.h"

namespace onnxrun {

struct Ensemble {
  /// A matrix with a row for each sample.
  ValueId x;
  int64_t targets;
  /// SUM, AVERAGE, MIN or MAX.
  std::string_view aggregate = "SUM";
  /// Every weight goes to the one target, whichever it names.
  bool merges_targets = false;
};

/// Each gives the scores. The first serves the classifier and the regressor, whose weights are in
/// attributes that begin with `prefix`.
ValueId add_numbered_trees(Parts& parts, const Ensemble& ensemble, const std::string& prefix);
ValueId add_indexed_trees(Parts& parts, const Ensemble& ensemble);

}  // namespace onnxrun
