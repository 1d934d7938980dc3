#include "graph/ir/sort.h"

#include <onnxrun/error.h>

#include <unordered_map>

#include "graph/core/text.h"

namespace onnxrun {

void sort_nodes(Graph& graph, const Model& model) {
  std::unordered_map<ValueId, size_t> producer;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const ValueId output : graph.nodes[i].outputs) producer[output] = i;
  }
  producer.erase(no_value);

  enum class State { waiting, visiting, placed };
  struct Visit {
    size_t node;
    std::vector<ValueId> pending;
  };
  std::vector<State> states(graph.nodes.size(), State::waiting);
  std::vector<Visit> stack;  // Explicit, since a chain of nodes can be deeper than the call stack.
  const auto enter = [&](size_t node) {
    if (states[node] == State::placed) return;
    if (states[node] == State::visiting) {
      const Node& culprit = graph.nodes[node];
      throw Error(
          ErrorKind::model,
          format("the graph has a cycle: {} depends on its own result", describe(culprit, model)),
          culprit.name);
    }
    states[node] = State::visiting;
    stack.push_back({node, reads(graph.nodes[node])});
  };

  std::vector<Node> sorted;
  sorted.reserve(graph.nodes.size());
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    enter(root);
    while (!stack.empty()) {
      Visit& top = stack.back();
      if (top.pending.empty()) {
        states[top.node] = State::placed;
        sorted.push_back(std::move(graph.nodes[top.node]));
        stack.pop_back();
        continue;
      }
      const auto found = producer.find(top.pending.back());
      top.pending.pop_back();
      if (found != producer.end()) enter(found->second);
    }
  }
  graph.nodes = std::move(sorted);
}

}  // namespace onnxrun
