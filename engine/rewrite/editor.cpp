#include "engine/rewrite/editor.h"

#include <algorithm>
#include <unordered_set>

#include "graph/core/text.h"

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

Editor::Editor(Model& model, Graph& graph, const Inference& facts, std::vector<std::string>& missed)
    : Wiring(graph), model_(model), graph_(graph), facts_(facts), missed_(missed) {}

Editor::~Editor() {
  if (!insertions_.empty()) {
    auto next = insertions_.begin();
    for (size_t index = 0; Node& node : std::exchange(graph_.nodes, {})) {
      for (; next != insertions_.end() && next->first == index; ++next)
        graph_.nodes.push_back(std::move(next->second));
      graph_.nodes.push_back(std::move(node));
      ++index;
    }
  }
  std::erase_if(graph_.nodes, is_removed);
}

bool Editor::is_ranked_float(ValueId id) const {
  return id != no_value && facts_[id].type == DType::float32 && facts_[id].shape;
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

void Editor::remove(const Node& node) {
  unlink(node);
  edit(node) = {};
}

void Editor::remove_if_unread(const Node& node) {
  if (std::ranges::all_of(node.outputs, [&](ValueId id) { return readers(id).empty(); }))
    remove(node);
}

void Editor::replace(const Node& old_node, Node new_node) {
  unlink(old_node);
  drop_omitted_tail(new_node);
  link(edit(old_node) = std::move(new_node));
}

ValueId Editor::insert_before(const Node& reader, Node node) {
  node.origin = reader.origin;
  node.outputs = {model_.add_value(model_.name(reader.output(0)) + "/" + node.op)};
  drop_omitted_tail(node);
  const Node& inserted =
      insertions_.emplace(&reader - graph_.nodes.data(), std::move(node))->second;
  link(inserted);
  return inserted.output(0);
}

ValueId Editor::insert_before(const Node& reader, std::string_view op,
                              std::vector<ValueId> inputs) {
  return insert_before(reader, successor_of(reader, op, std::move(inputs)));
}

void Editor::note_miss(std::string_view fusion, const Node& node, std::string_view reason) {
  constexpr size_t most_notes = 1000;
  if (missed_.size() == most_notes) return;
  std::string note = format("{}, at {}: {}", fusion, describe(node, model_), reason);
  if (std::ranges::count(missed_, note) == 0) missed_.push_back(std::move(note));
}

Node successor_of(const Node& last, std::string_view op, std::vector<ValueId> inputs) {
  Node node = Node::of(op);
  node.name = last.name;
  node.origin = last.origin;
  node.inputs = std::move(inputs);
  node.outputs = last.outputs;
  return node;
}

Node successor_of(const Node& last, const Node& main, std::string_view op,
                  std::vector<ValueId> inputs) {
  Node node = successor_of(last, op, std::move(inputs));
  node.name = main.name;
  for (const auto& [name, entry] : main.attributes.all()) {
    if (name != "epilogue") node.attributes.set(name, entry);
  }
  return node;
}

void set_constant(Model& model, Node& node, size_t input, Tensor tensor) {
  node.inputs.resize(std::max(node.inputs.size(), input + 1), no_value);
  node.inputs[input] = model.add_value(node.name, std::move(tensor));
}

std::optional<std::vector<double>> values_along(const Tensor* constant, const Dims& shape,
                                                size_t axis) {
  if (constant == nullptr || constant->shape().size() > shape.size() || !shape[axis].is_number())
    return {};
  const int64_t count = shape[axis].number();
  const std::span<const float> values = constant->values<float>();
  if (constant->size() == 1) return std::vector<double>(count, values[0]);
  const size_t back = shape.size() - axis;
  if (constant->size() != count || back > constant->shape().size() ||
      *(constant->shape().end() - back) != count)
    return {};
  return std::vector<double>(values.begin(), values.end());
}

ValueId other_input(const Node& node, ValueId id) {
  return node.input(node.input(0) == id ? 1 : 0);
}

}  // namespace onnxrun
