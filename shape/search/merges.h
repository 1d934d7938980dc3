// What an axis was before Reshapes merged it with others.
#pragma once

#include <optional>
#include <vector>

#include "shape/search/edit.h"

namespace onnxrun {

/// a / b, if it leaves no remainder whatever the symbols are.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

/// The sizes that lie within each other in a tensor's memory, outermost first. An axis of 12*batch
/// gives batch and 12, or 12 and batch, as the Reshape that made it had them.
Dims nested_sizes(ValueId id, const Surroundings& around);

struct EarlierShape {
  Dims shape;
  const Node* merger;
};

/// The shapes that a tensor would have, had some of the earlier Reshapes not merged its axes.
std::vector<EarlierShape> earlier_shapes(ValueId id, const Surroundings& around);

}  // namespace onnxrun
