// Which node of a graph makes each value, and which nodes read it.
#pragma once

#include <unordered_map>

#include "graph/ir/ir.h"

namespace onnxrun {

class Wiring {
 public:
  explicit Wiring(const Graph& graph);

  /// Null if the value comes from outside the graph.
  const Node* producer(ValueId id) const;
  /// Null too if it comes from an operator other than `op`.
  const Node* producer(ValueId id, std::string_view op) const;
  /// Once for each use. Null stands for an output of the graph.
  std::span<const Node* const> readers(ValueId id) const;
  /// The one node that reads the value, if there is nothing else that does.
  const Node* sole_reader(ValueId id) const;

  void link(const Node& node);
  void unlink(const Node& node);

 private:
  std::unordered_map<ValueId, const Node*> producers_;
  std::unordered_map<ValueId, std::vector<const Node*>> readers_;
};

}  // namespace onnxrun
