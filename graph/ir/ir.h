// The model as every layer sees it: nodes in execution order, over one table of values.
#pragma once

#include <onnxrun/model.h>
#include <onnxrun/tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <variant>
#include <vector>

#include "graph/operators/epilogue.h"

namespace onnxrun {

/// An index into `Model::values`. Subgraphs share the table, so a capture is an ordinary input.
using ValueId = int32_t;
/// An optional input or output that is left out.
inline constexpr ValueId no_value = -1;

/// The latest version of the standard operators whose meanings are known.
inline constexpr int64_t newest_opset = 27;

/// One axis as the file describes it: a size, a name, or nothing.
struct DeclaredDim {
  std::optional<int64_t> size;
  std::string name;

  /// Exporters write 0 and -1 for "unknown", so only a positive size is believed.
  bool is_fixed() const { return size.value_or(0) > 0; }

  bool operator==(const DeclaredDim&) const = default;
};

/// What the file claims about a tensor. It binds a graph's inputs, and is a hint everywhere else.
struct Declaration {
  DType type = DType::undefined;
  std::optional<std::vector<DeclaredDim>> shape;
  /// The type and the shape are then those of its items.
  bool is_sequence = false;
  bool is_optional = false;

  bool operator==(const Declaration&) const = default;
};

/// "float32[batch, 3, ?]", with sizes as the file has them.
std::string to_string(const Declaration& declared);

/// "optional sequence of " and the like, to put before the type of a tensor.
std::string describe_container(bool is_sequence, bool is_optional);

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

class Attributes {
 public:
  using Entry = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                             std::vector<std::string>, Tensor, Declaration>;

  void set(std::string_view name, Entry entry);
  /// Tensors count as different.
  bool are_same_as(const Attributes& other) const;
  /// The attribute of whatever kind, or null.
  const Entry* lookup(std::string_view name) const;
  bool has(std::string_view name) const { return lookup(name) != nullptr; }
  const std::vector<std::pair<std::string, Entry>>& all() const { return entries_; }

  /// The attribute, or null if it is absent. Throws a Fault if it is not a T.
  template <class T>
  const T* find(std::string_view name) const {
    const Entry* entry = lookup(name);
    if (entry != nullptr && !std::holds_alternative<T>(*entry)) wrong_type(name, T{});
    return std::get_if<T>(entry);
  }

  /// Throws a Fault if the attribute is absent.
  template <class T>
  const T& required(std::string_view name) const {
    const T* value = find<T>(name);
    if (value == nullptr) missing(name);
    return *value;
  }

  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  float real(std::string_view name, float fallback) const;
  std::string_view text(std::string_view name, std::string_view fallback) const;

  /// These throw a Fault for any other value. With no fallback, the attribute is required.
  int64_t positive(std::string_view name, std::optional<int64_t> fallback = {}) const;
  DType element_type(std::string_view name, std::optional<DType> fallback = {}) const;
  /// One of `options`, of which the first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> options) const;

 private:
  [[noreturn]] static void wrong_type(std::string_view name, const Entry& wanted);
  [[noreturn]] static void missing(std::string_view name);

  std::vector<std::pair<std::string, Entry>> entries_;
};

struct Graph;

struct Node {
  std::string op;
  std::string domain;  ///< Empty for the standard operators.
  int64_t opset = 0;   ///< The version of `domain` that gives `op` its meaning.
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
  /// Work that rewrites have fused onto the end of this node.
  FusedWork epilogue;
  /// And onto its beginning.
  std::optional<Expansion> expansion;

  /// As of the newest opset. It takes what `qualified_op` gives.
  static Node of(std::string_view qualified_op);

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

/// Shortens the lists of inputs and outputs, so that they end in one that is present.
void drop_omitted_tail(Node& node);

/// Whether the node only stands for an output that onnxrun cannot make, of a node that it runs.
inline bool stands_for_output(const Node& node) {
  return node.is_inlined && node.op.starts_with("output ");
}

/// What decides whether an If or a Loop runs a subgraph. `no_value` for other nodes.
ValueId condition_of(const Node& node);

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
