#include "engine/rewrite/editor.h"

#include <algorithm>
#include <unordered_set>

namespace onnxrun {
namespace {

bool is_removed(const Node& node) { return node.op.empty() && node.outputs.empty(); }

}  // namespace

void remove_unused(Graph& graph, const std::function<bool(const Node&)>& may_remove) {
  std::unordered_set<ValueId> used(graph.outputs.begin(), graph.outputs.end());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return used.contains(id); }) &&
        may_remove(*node)) {
      *node = {};
      continue;
    }
    for (Graph& subgraph : node->subgraphs) remove_unused(subgraph, may_remove);
    for (const ValueId id : reads(*node)) used.insert(id);
  }
  std::erase_if(graph.nodes, is_removed);
}

Editor::Editor(Model& model, Graph& graph, const Inference& facts)
    : model_(model), graph_(graph), facts_(facts) {
  for (Node& node : graph.nodes) link(node);
  for (const ValueId id : graph.outputs) readers_[id].push_back(nullptr);
}

Editor::~Editor() { std::erase_if(graph_.nodes, is_removed); }

void Editor::link(Node& node) {
  for (const ValueId id : reads(node)) readers_[id].push_back(&node);
  for (const ValueId id : node.outputs) producers_[id] = &node;
}

bool Editor::is_ranked_float(ValueId id) const {
  return id != no_value && facts_[id].type == DType::float32 && facts_[id].shape;
}

Node* Editor::producer(ValueId id, std::string_view op) const {
  const auto found = producers_.find(id);
  return found != producers_.end() && found->second->is(op) ? found->second : nullptr;
}

Node* Editor::private_producer(ValueId id, std::string_view op) const {
  return sole_reader(id) != nullptr ? producer(id, op) : nullptr;
}

std::vector<Node*> Editor::readers(ValueId id) const {
  const auto found = readers_.find(id);
  return found != readers_.end() ? found->second : std::vector<Node*>{};
}

Node* Editor::sole_reader(ValueId id) const {
  const auto found = readers_.find(id);
  return found != readers_.end() && found->second.size() == 1 ? found->second[0] : nullptr;
}

const Tensor* Editor::weights(ValueId id) const {
  const Tensor* tensor = model_.constant(id);
  return tensor != nullptr && tensor->type() == DType::float32 ? model_.aligned_constant(id)
                                                               : nullptr;
}

std::optional<float> Editor::scalar(ValueId id, size_t max_rank) const {
  const Tensor* tensor = model_.constant(id);
  if (tensor == nullptr || tensor->type() != DType::float32 || tensor->size() != 1 ||
      tensor->shape().size() > max_rank)
    return std::nullopt;
  return tensor->values<float>()[0];
}

void Editor::remove(Node& node) {
  for (const ValueId id : reads(node)) std::erase(readers_[id], &node);
  for (const ValueId id : node.outputs) producers_.erase(id);
  node = {};
}

void Editor::remove_if_unread(Node& node) {
  if (std::ranges::all_of(node.outputs, [&](ValueId id) { return readers(id).empty(); }))
    remove(node);
}

void Editor::replace(Node& old_node, Node new_node) {
  remove(old_node);
  old_node = std::move(new_node);
  drop_omitted_tail(old_node);
  link(old_node);
}

Node successor_of(const Node& last, std::string_view op, std::vector<ValueId> inputs) {
  Node node = Node::of(op);
  node.name = last.name;
  node.origin = last.origin;
  node.inputs = std::move(inputs);
  node.outputs = last.outputs;
  return node;
}

ValueId other_input(const Node& node, ValueId id) {
  return node.input(node.input(0) == id ? 1 : 0);
}

}  // namespace onnxrun
