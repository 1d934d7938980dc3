#include "graph/ir/wiring.h"

namespace onnxrun {

Wiring::Wiring(const Graph& graph) {
  for (const Node& node : graph.nodes) link(node);
  for (const ValueId id : graph.outputs) readers_[id].push_back(nullptr);
}

const Node* Wiring::producer(ValueId id) const {
  const auto found = producers_.find(id);
  return id != no_value && found != producers_.end() ? found->second : nullptr;
}

const Node* Wiring::producer(ValueId id, std::string_view op) const {
  const Node* node = producer(id);
  return node != nullptr && node->is(op) ? node : nullptr;
}

std::span<const Node* const> Wiring::readers(ValueId id) const {
  const auto found = readers_.find(id);
  return found != readers_.end() ? found->second : std::span<const Node* const>{};
}

const Node* Wiring::sole_reader(ValueId id) const {
  return readers(id).size() == 1 ? readers(id)[0] : nullptr;
}

void Wiring::link(const Node& node) {
  for (const ValueId id : reads(node)) readers_[id].push_back(&node);
  for (const ValueId id : node.outputs) producers_[id] = &node;
}

void Wiring::unlink(const Node& node) {
  for (const ValueId id : reads(node)) std::erase(readers_[id], &node);
  for (const ValueId id : node.outputs) producers_.erase(id);
}

}  // namespace onnxrun
