// A Slice by a loop's index has new bounds in each iteration. Resolving and binding it for each
// would cost several times as much as a small body does.
#include <algorithm>
#include <unordered_set>

#include "engine/rewrite/passes.h"

namespace onnxrun {
namespace {

/// `varying` has the values that change from one iteration of some loop to the next.
void free_slices_in(Graph& graph, std::unordered_set<ValueId>& varying) {
  const auto varies = [&](ValueId id) { return varying.contains(id); };
  std::unordered_set<ValueId> made;
  for (Node& node : graph.nodes) {
    // What this graph makes may lie in another layout, and would have to be reordered whole.
    if (node.is("Slice") && (varies(node.input(1)) || varies(node.input(2))) &&
        !made.contains(node.input(0)) && node.attributes.all().empty()) {
      node.set_operator("onnxrun.MovingSlice");
      node.label = "Slice";  // It has the same rule, so its faults are those of the user's node.
    }
    for (Graph& subgraph : node.subgraphs) {
      varying.insert(subgraph.inputs.begin(), subgraph.inputs.end());
      free_slices_in(subgraph, varying);
    }
    made.insert(node.outputs.begin(), node.outputs.end());
    if (node.has(Trait::reads_shape_only) || std::ranges::none_of(node.inputs, varies)) continue;
    varying.insert(node.outputs.begin(), node.outputs.end());
    varying.erase(no_value);
  }
}

}  // namespace

void free_slices(Model& model) {
  std::unordered_set<ValueId> varying;
  free_slices_in(model.graph, varying);
}

}  // namespace onnxrun
