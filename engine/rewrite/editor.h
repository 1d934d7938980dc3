// What a pass needs to change one graph.
#pragma once

#include <functional>
#include <map>

#include "shape/match/pattern.h"

namespace onnxrun {

/// Removes the nodes that `may_remove` accepts and whose outputs nothing uses, in subgraphs too.
void remove_unused(Graph& graph, const std::function<bool(const Node&)>& may_remove);

/// Nodes stay where they are until it is destroyed. A removed one is left empty.
class Editor : public Wiring {
 public:
  Editor(Model& model, Graph& graph, const Inference& facts, std::vector<std::string>& missed);
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor();

  Model& model() const { return model_; }
  const Graph& graph() const { return graph_; }
  const Inference& facts() const { return facts_; }
  const Fact& fact(ValueId id) const { return facts_[id]; }
  /// Whether the value is float32 and of known rank, which it is not behind a faulty node.
  bool is_ranked_float(ValueId id) const;

  /// A float32 constant, or null.
  const Tensor* weights(ValueId id) const;
  /// The value of a float32 constant with one element and at most `max_rank` axes.
  std::optional<float> scalar(ValueId id, size_t max_rank) const;

  void remove(const Node& node);
  /// Unless something else reads what it makes.
  void remove_if_unread(const Node& node);
  void replace(const Node& old_node, Node new_node);
  /// Puts a node before `reader`, which answers for it, and returns the new value that it makes.
  /// No pass knows facts of that value until the next inference.
  ValueId insert_before(const Node& reader, Node node);
  ValueId insert_before(const Node& reader, std::string_view op, std::vector<ValueId> inputs);

  /// Notes for `onnxrun bench` why a fusion that would end in `node` was not made.
  void note_miss(std::string_view fusion, const Node& node, std::string_view reason);

 private:
  Node& edit(const Node& node) { return graph_.nodes[&node - graph_.nodes.data()]; }

  Model& model_;
  Graph& graph_;
  const Inference& facts_;
  std::vector<std::string>& missed_;
  /// Each goes before the node of that index.
  std::multimap<size_t, Node> insertions_;
};

/// Of a node with two inputs, the one that is not `id`.
ValueId other_input(const Node& node, ValueId id);

/// Gives the node a new constant as that input.
void set_constant(Model& model, Node& node, size_t input, Tensor tensor);

/// The value for each index of `axis`, if the float32 `constant` varies along no other axis of a
/// result of that shape. It may be null.
std::optional<std::vector<double>> values_along(const Tensor* constant, const Dims& shape,
                                                size_t axis);

/// A node that makes what `last` makes, and answers for it. `op` is qualified by its domain.
Node successor_of(const Node& last, std::string_view op, std::vector<ValueId> inputs);

/// Likewise, but with the name and the attributes of `main`, which does most of its work.
Node successor_of(const Node& last, const Node& main, std::string_view op,
                  std::vector<ValueId> inputs);

}  // namespace onnxrun
