#include <algorithm>
#include <array>
#include <unordered_map>

#include "engine/rewrite/passes.h"
#include "graph/core/types.h"
#include "shape/infer/inference.h"
#include "shape/infer/input_facts.h"

namespace onnxrun {
namespace {

bool is_half(DType type) { return type == DType::float16 || type == DType::bfloat16; }

class Widening {
 public:
  Widening(Model& model, const Inference& facts) : model_(model), facts_(facts) {}

  void run(Graph& graph) {
    for (Node& node : graph.nodes) {
      if (should_widen(node)) {
        widen(std::move(node));
      } else {
        nodes_.push_back(std::move(node));
      }
    }
    graph.nodes = std::move(nodes_);
  }

 private:
  bool has_half(ValueId id) const { return id != no_value && is_half(facts_[id].type); }

  bool should_widen(const Node& node) const {
    const auto is_sound = [&](ValueId id) {
      return id == no_value || facts_[id].type != DType::undefined;
    };
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return has_half(id); }) ||
        !std::ranges::all_of(node.outputs, is_sound))
      return false;
    // With a cache among its outputs, an Attention would copy all of it twice.
    if (node.has(Trait::widens)) return !node.is("Attention") || node.outputs.size() == 1;
    const auto is_ready = [&](ValueId id) {
      return !has_half(id) || wide_.contains(id) || model_.constant(id) != nullptr;
    };
    return node.has(Trait::stays_wide) && std::ranges::all_of(node.inputs, is_ready) &&
           std::ranges::any_of(node.inputs, [&](ValueId id) { return wide_.contains(id); });
  }

  void widen(Node node) {
    for (ValueId& id : node.inputs) {
      if (!has_half(id)) continue;
      if (!wide_.contains(id)) add_cast(id, twin_of(id), DType::float32);
      id = wide_[id];
    }
    // The statistics of a LayerNormalization have this type, whatever its inputs have.
    if (const auto* stash = node.attributes.find<int64_t>("stash_type");
        stash != nullptr && is_half(dtype_from_onnx(*stash)))
      node.attributes.set("stash_type", static_cast<int64_t>(DType::float32));
    const std::vector<ValueId> outputs = node.outputs;
    for (ValueId& id : node.outputs) id = has_half(id) ? twin_of(id) : id;
    nodes_.push_back(std::move(node));
    for (const ValueId id : outputs) {
      if (has_half(id)) add_cast(wide_[id], id, facts_[id].type);
    }
  }

  ValueId twin_of(ValueId id) { return wide_[id] = model_.add_value(model_.name(id)); }

  void add_cast(ValueId from, ValueId to, DType type) {
    Node& cast = nodes_.emplace_back(Node::of("Cast"));
    cast.name = model_.name(to);
    cast.inputs = {from};
    cast.outputs = {to};
    cast.attributes.set("to", static_cast<int64_t>(type));
  }

  Model& model_;
  const Inference& facts_;
  std::vector<Node> nodes_;
  std::unordered_map<ValueId, ValueId> wide_;
};

}  // namespace

void widen_halves(Model& model) {
  const auto has_half_weights = [](const Value& value) {
    return value.constant && is_half(value.constant->type());
  };
  if (std::ranges::none_of(model.values, has_half_weights)) return;
  Inference facts(model, any_inputs(model).facts);
  facts.run();
  for_each_graph(model.graph, [&](Graph& graph) { Widening(model, facts).run(graph); });
}

}  // namespace onnxrun
