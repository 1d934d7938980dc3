// What rewrites need to match patterns in a graph and to change it.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "shape/infer/inference.h"

namespace onnxrun {

/// Removes the nodes that `may_remove` accepts and whose outputs nothing uses, in subgraphs too.
void remove_unused(Graph& graph, const std::function<bool(const Node&)>& may_remove);

/// Knows who makes and who reads each value. Nodes stay where they are until it is destroyed.
class Editor {
 public:
  Editor(Model& model, Graph& graph, const Inference& facts);
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor();

  Model& model() const { return model_; }
  const Inference& facts() const { return facts_; }
  const Fact& fact(ValueId id) const { return facts_[id]; }
  /// Whether the value is float32 and of known rank, which it is not behind a faulty node.
  bool is_ranked_float(ValueId id) const;

  /// Null if the value comes from outside the graph, or from an operator other than `op`.
  Node* producer(ValueId id, std::string_view op) const;
  /// Likewise, and null too unless the value has one reader.
  Node* private_producer(ValueId id, std::string_view op) const;
  /// In order, and once for each use. Null stands for an output of the graph.
  std::vector<Node*> readers(ValueId id) const;
  /// The one node that reads the value, if there is nothing else that does.
  Node* sole_reader(ValueId id) const;

  /// A float32 constant, or null.
  const Tensor* weights(ValueId id) const;
  /// The value of a float32 constant with one element and at most `max_rank` axes.
  std::optional<float> scalar(ValueId id, size_t max_rank) const;

  void remove(Node& node);
  /// Unless something else reads what it makes.
  void remove_if_unread(Node& node);
  void replace(Node& old_node, Node new_node);

 private:
  void link(Node& node);

  Model& model_;
  Graph& graph_;
  const Inference& facts_;
  std::unordered_map<ValueId, Node*> producers_;
  /// A null reader stands for an output of the graph.
  std::unordered_map<ValueId, std::vector<Node*>> readers_;
};

/// Of a node with two inputs, the one that is not `id`.
ValueId other_input(const Node& node, ValueId id);

/// A node that makes what `last` makes, and answers for it. `op` is qualified by its domain.
Node successor_of(const Node& last, std::string_view op, std::vector<ValueId> inputs);

}  // namespace onnxrun
