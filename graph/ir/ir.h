// The model as every layer sees it: nodes in execution order, over one table of values.
#pragma once

#include <onnxrun/model.h>
#include <onnxrun/tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "graph/operators/schema.h"

namespace onnxrun {

/// An index into `Model::values`. Subgraphs share the table, so a capture is an ordinary input.
using ValueId = int32_t;
/// An optional input or output that is left out.
inline constexpr ValueId no_value = -1;

struct Value {
  std::string name;
  Declaration declared;
  /// Set for weights. One that `may_be_borrowed` may be unaligned. Its data is null in a model that
  /// has been through `without_weights`.
  std::optional<Tensor> constant;
  /// Whether a subgraph defines it.
  bool is_nested = false;
  /// The file has no tensor of that name: it is inside a function, or a part of some operator.
  bool is_hidden = false;
};

struct Graph;

struct Node {
  std::string op;
  std::string domain;  ///< Empty for the standard operators.
  int64_t opset = 0;   ///< The version of `domain` that gives `op` its meaning.
  /// Null if onnxrun does not support the operator at that opset.
  const Schema* schema = nullptr;
  std::string name;
  /// The node's number in the file, subgraphs included. Rewrites keep it, so that errors can speak
  /// of the user's nodes.
  int32_t origin = -1;
  /// The file does not have it as such, so it cannot be edited.
  bool is_inlined = false;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  std::vector<Graph> subgraphs;
  /// What profiles call a node that does the work of several, as in "Conv+Relu". Else it is empty.
  std::string label;
  /// The operator in the file, if the node is one of those that it was lowered to.
  std::string part_of;

  /// These take the operator's name as `qualified_op` gives it, and look up its schema.
  static Node of(std::string_view qualified_op, int64_t opset = newest_opset);
  void set_operator(std::string_view qualified_op, int64_t version = newest_opset);
  void find_own_schema();
  /// Makes it a node of its operator's fused form, and appends a function or a residual to that.
  void add_post_op(const Unary& function, ValueId residual = no_value);

  bool has(Trait trait) const { return schema != nullptr && schema->has(trait); }
  bool is(std::string_view standard_op) const { return op == standard_op && domain.empty(); }
  /// "Conv", or "com.example.Conv" outside the standard.
  std::string qualified_op() const { return domain.empty() ? op : domain + "." + op; }
  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : no_value; }
  ValueId output(size_t index) const { return index < outputs.size() ? outputs[index] : no_value; }
  /// The position in `subgraphs` of the attribute `role`. Throws a Fault if it is absent.
  size_t subgraph_index(std::string_view role) const;
};

struct Graph {
  std::string role;  ///< The attribute that holds a subgraph, such as "then_branch".
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;
};

struct Model {
  /// The file's path as the user gave it, for advice. Empty if the model came from memory.
  std::string path;
  std::vector<Value> values;
  /// Its inputs are those that need a feed.
  Graph graph;
  /// Weights that the file also lists as inputs. A feed may replace them.
  std::vector<ValueId> optional_inputs;
  /// Weights that the file holds more than once, with the same values.
  std::vector<ValueId> repeated_weights;
  /// What the user should know, although the model loads.
  std::vector<std::string> warnings;
  Metadata metadata;

  ValueId add_value(std::string name, std::optional<Tensor> constant = {});
  const std::string& name(ValueId id) const { return values[id].name; }
  /// The value's data if it is a constant, else null. Accepts `no_value`.
  const Tensor* constant(ValueId id) const;
  /// Likewise, but copies the data first if it does not lie where its type needs it.
  const Tensor* aligned_constant(ValueId id);
};

/// The values that a graph reads but does not define: weights, and results of enclosing graphs.
std::vector<ValueId> captures(const Graph& graph);

/// All that a node reads, the captures of its subgraphs included. Omitted inputs are left out.
std::vector<ValueId> reads(const Node& node);

/// Throws a Fault if the node has no schema, has more inputs than that, lacks a required one, or
/// has a subgraph although it is no control flow.
void check_inputs(const Node& node);

/// The epilogue of a node of a fused operator. Empty for any other.
std::span<const PostOp> post_ops(const Node& node);

inline const std::string& label_of(const Node& node) {
  return node.label.empty() ? node.op : node.label;
}

/// Shortens the lists of inputs and outputs, so that they end in one that is present.
void drop_omitted_tail(Node& node);

/// Whether the node only stands for an output that onnxrun cannot make, of a node that it runs.
inline bool stands_for_output(const Node& node) {
  return node.is_inlined && node.op.starts_with("output ");
}

/// "Conv 'stem'", or "the Conv that makes 'y'" for a node without a name.
std::string describe(const Node& node, const Model& model);

/// The nodes that some output depends on, in subgraphs too.
std::unordered_set<const Node*> live_nodes(const Graph& graph);

/// Constants with more elements than this say nothing about shapes.
inline constexpr int64_t largest_shape_constant = 1024;

/// Weights from this size on are not copied when a model is read, but left in its file or its
/// bytes.
inline constexpr size_t least_borrowed_bytes = 1 << 15;

inline bool may_be_borrowed(const Tensor& weights) {
  return weights.type() != DType::string && weights.bytes() >= least_borrowed_bytes;
}

/// A copy that keeps the data of small constants only, which is all that shapes depend on.
Model without_weights(const Model& model);

/// Calls `function` on the graph and then on each graph nested in it. GraphType may be const.
template <class GraphType, class Function>
void for_each_graph(GraphType& graph, const Function& function) {
  function(graph);
  for (auto& node : graph.nodes) {
    for (auto& subgraph : node.subgraphs) for_each_graph(subgraph, function);
  }
}

}  // namespace onnxrun
