#include "shape/search/order.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace onnxrun {

Model with_late_resizes(Model model) {
  std::vector<Node> nodes = std::exchange(model.graph.nodes, {});
  // The results of the nodes that are held back, and the places of those.
  std::unordered_map<ValueId, size_t> held;
  const auto release = [&](std::vector<ValueId> needed) {
    std::set<size_t> places;
    while (!needed.empty()) {
      const auto found = held.find(needed.back());
      needed.pop_back();
      if (found != held.end() && places.insert(found->second).second)
        std::ranges::copy(reads(nodes[found->second]), std::back_inserter(needed));
    }
    for (const size_t place : places) {
      for (const ValueId id : nodes[place].outputs) held.erase(id);
      model.graph.nodes.push_back(std::move(nodes[place]));
    }
  };
  std::vector<ValueId> results;
  for (size_t place = 0; place < nodes.size(); ++place) {
    Node& node = nodes[place];
    std::vector<ValueId> data = reads(node);
    std::erase_if(data, [&](ValueId id) { return model.constant(id) != nullptr; });
    const bool follows =
        !data.empty() && std::ranges::all_of(data, [&](ValueId id) { return held.contains(id); });
    if (node.output(0) != no_value && (follows || node.is("Resize") || node.is("Slice"))) {
      for (const ValueId id : node.outputs) held[id] = place;
      results.push_back(node.output(0));
    } else {
      release(std::move(data));
      model.graph.nodes.push_back(std::move(node));
    }
  }
  release(std::move(results));
  return model;
}

}  // namespace onnxrun
