#include "graph/ir/ir.h"

#include <algorithm>

#include "graph/core/fault.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

void name_operator(Node& node, std::string_view qualified_op) {
  const size_t dot = qualified_op.rfind('.');
  node.domain = qualified_op.substr(0, dot == std::string_view::npos ? 0 : dot);
  node.op = qualified_op.substr(dot + 1);
}

}  // namespace

Node Node::of(std::string_view qualified_op, int64_t opset) {
  Node node;
  node.set_operator(qualified_op, opset);
  return node;
}

void Node::set_operator(std::string_view qualified_op, int64_t version) {
  opset = version;
  name_operator(*this, qualified_op);
  find_own_schema();
}

void Node::find_own_schema() {
  schema = find_schema(qualified_op(), opset);
  attributes.take_defaults_from(schema, opset);
}

void Node::add_post_op(const Unary& function, ValueId residual) {
  const std::span<const PostOp> earlier = post_ops(*this);
  std::vector<PostOp> all(earlier.begin(), earlier.end());
  if (schema->unfused == nullptr) {
    label = label_of(*this);
    schema = schema->fused;
    name_operator(*this, schema->name);
  }
  all.push_back({function});
  if (residual != no_value) {
    inputs.resize(std::max(inputs.size(), schema->unfused->inputs.size()), no_value);
    all.back().residual = inputs.size();
    inputs.push_back(residual);
  }
  attributes.set("epilogue", std::move(all));
}

size_t Node::subgraph_index(std::string_view role) const {
  const auto found = std::ranges::find(subgraphs, role, &Graph::role);
  if (found == subgraphs.end()) throw Fault::malformed(format("lacks attribute {}", quote(role)));
  return found - subgraphs.begin();
}

ValueId Model::add_value(std::string name, std::optional<Tensor> constant) {
  values.push_back({.name = std::move(name), .constant = std::move(constant)});
  return static_cast<ValueId>(values.size() - 1);
}

const Tensor* Model::constant(ValueId id) const {
  return id != no_value && values[id].constant ? &*values[id].constant : nullptr;
}

const Tensor* Model::aligned_constant(ValueId id) {
  const Tensor* tensor = constant(id);
  if (tensor != nullptr &&
      reinterpret_cast<uintptr_t>(tensor->data()) % std::min<size_t>(size_of(tensor->type()), 8) !=
          0) {
    values[id].constant = clone(*tensor);
  }
  return tensor;
}

std::vector<ValueId> captures(const Graph& graph) {
  std::unordered_set<ValueId> seen(graph.inputs.begin(), graph.inputs.end());
  std::vector<ValueId> captured;
  const auto note = [&](const std::vector<ValueId>& used) {
    for (const ValueId id : used) {
      if (seen.insert(id).second) captured.push_back(id);
    }
  };
  for (const Node& node : graph.nodes) {
    note(reads(node));
    seen.insert(node.outputs.begin(), node.outputs.end());
  }
  note(graph.outputs);
  return captured;
}

std::vector<ValueId> reads(const Node& node) {
  std::vector<ValueId> used = node.inputs;
  std::erase(used, no_value);
  for (const Graph& subgraph : node.subgraphs) {
    std::ranges::copy(captures(subgraph), std::back_inserter(used));
  }
  return used;
}

void check_inputs(const Node& node) {
  if (node.schema == nullptr)
    throw Fault::unsupported(format("is not supported at opset {}", node.opset));
  const Schema& schema = *node.schema;
  if (!node.subgraphs.empty() && !node.has(Trait::control_flow))
    throw Fault::malformed(
        format("takes no graph as its attribute {}", quote(node.subgraphs[0].role)));
  for (size_t i = 0; i < std::max(schema.inputs.size(), node.inputs.size()); ++i) {
    if (node.input(i) == no_value && !schema.input(i).is_optional)
      throw Fault::malformed(format("lacks its input {}", schema.input(i).name));
  }
  if (schema.is_variadic || node.inputs.size() <= schema.inputs.size()) return;
  const std::string most = count_of(std::ssize(schema.inputs), "input");
  // ONNX Runtime adds inputs to its own operators without giving them a new version.
  if (node.has(Trait::compound))
    throw Fault::unsupported(
        format("is supported with at most {}, but has {}", most, node.inputs.size()));
  throw Fault::malformed(format("takes at most {}, but has {}", most, node.inputs.size()));
}

std::span<const PostOp> post_ops(const Node& node) {
  if (node.schema->unfused == nullptr) return {};
  return node.attributes.required<std::vector<PostOp>>("epilogue");
}

void drop_omitted_tail(Node& node) {
  for (auto* list : {&node.inputs, &node.outputs}) {
    while (!list->empty() && list->back() == no_value) list->pop_back();
  }
}

std::string describe(const Node& node, const Model& model) {
  const std::string op = escape(node.domain == internal_domain ? label_of(node) : node.op);
  if (!node.name.empty() && !node.part_of.empty() && node.part_of != node.op)
    return format("the {} in {} {}", op, escape(node.part_of), quote(node.name));
  if (!node.name.empty()) return format("{} {}", op, quote(node.name));
  if (node.output(0) == no_value) return format("an unnamed {}", op);
  return format("the {} that makes {}", op, quote(model.name(node.output(0))));
}

std::unordered_set<const Node*> live_nodes(const Graph& graph) {
  std::unordered_set<const Node*> live;
  std::unordered_set<ValueId> used(graph.outputs.begin(), graph.outputs.end());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return used.contains(id); }))
      continue;
    live.insert(&*node);
    for (const Graph& subgraph : node->subgraphs) live.merge(live_nodes(subgraph));
    for (const ValueId id : reads(*node)) used.insert(id);
  }
  return live;
}

Model without_weights(const Model& model) {
  Model copy = model;
  for (Value& value : copy.values) {
    if (value.constant && value.constant->size() > largest_shape_constant) {
      value.constant = Tensor::borrow(value.constant->type(), value.constant->shape(), nullptr);
    }
  }
  return copy;
}

}  // namespace onnxrun
