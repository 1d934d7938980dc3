// What a Stream feeds to its carried inputs before it has any state.
#pragma once

#include <onnxrun/session.h>

#include <optional>
#include <vector>

#include "graph/ir/ir.h"

namespace onnxrun {

struct CarriedInput {
  /// Its position among the model's inputs.
  size_t input;
  /// Set if it is a cache.
  std::optional<size_t> growing_axis;
};

/// Adds to the feeds an empty tensor for each cache, and zeros for any other state. A dynamic size
/// is that of a fed axis with its name, or else the one that the nodes require.
void add_initial_state(const Model& model, const std::vector<CarriedInput>& missing, Feeds& feeds);

}  // namespace onnxrun
