#include "shape/infer/history.h"

#include <algorithm>

#include "shape/rules/rule.h"

namespace onnxrun {
namespace {

constexpr size_t most_steps_told = 4;

std::string list_axes(const std::vector<TensorAxis>& axes) {
  if (axes.size() == 2) return format("axes {} and {}", axes[0].axis, axes[1].axis);
  return format("axes {} to {}", axes.front().axis, axes.back().axis);
}

}  // namespace

bool is_any_of(const Node& node, std::initializer_list<std::string_view> operators) {
  return node.domain.empty() && std::ranges::count(operators, node.op) > 0;
}

bool is_reshape(const Node& node) { return node.is("Reshape") || node.is("Flatten"); }

History::History(const Model& model, const Inference& sizes)
    : model_(model), sizes_(sizes), producers_(model.values.size()) {
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) {
        if (output != no_value) producers_[output] = &node;
      }
    }
  });
}

/// No rule says where its sizes come from. So the rule runs once more, with a new symbol on each
/// input axis, and the symbols that turn up in the result are the answer.
History::Derivation History::derive(TensorAxis at) const {
  const Node& node = sizes_.as_judged(*producers_[at.value]);
  const size_t output = std::ranges::find(node.outputs, at.value) - node.outputs.begin();
  if (is_reshape(node)) return derive_from_reshape(node, at);
  if (node.is("If")) {
    const auto taken = sizes_.taken_branch(node);
    if (!taken) return {};
    // A run may have seen a shape that nothing within the branch accounts for.
    const ValueId result = node.subgraphs[*taken].outputs[output];
    if (!sizes_[result].shape || shape(result).size() != shape(at.value).size()) return {};
    return {{{result, at.axis}}, true};
  }

  std::vector<Fact> probes(node.inputs.size());
  std::vector<const Fact*> inputs = sizes_.inputs_of(node);
  std::vector<std::pair<Dim, TensorAxis>> tags;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || !inputs[i]->shape || is_stand_in(node.inputs[i])) continue;
    if (node.schema->input(i).decides_sizes) continue;
    probes[i] = {inputs[i]->type, inputs[i]->shape};
    for (size_t axis = 0; Dim& dim : *probes[i].shape) {
      // A 1 stays, since broadcasting and squeezing turn on it, unless it is the size in question.
      if (dim != 1 || size(at) == 1) {
        dim = Dim::symbol("probe", {1, largest_size});
        tags.emplace_back(dim, TensorAxis{node.inputs[i], axis});
      }
      ++axis;
    }
    inputs[i] = &probes[i];
  }

  std::vector<Fact> outputs(node.outputs.size());
  try {
    if (!apply_rule(node, inputs, outputs)) return {};
  } catch (const Fault&) {
    return {};
  }
  if (outputs[output].shape->size() != shape(at.value).size()) return {};
  const Dims symbols = (*outputs[output].shape)[at.axis].symbols();
  Derivation derivation;
  for (const auto& [symbol, source] : tags) {
    if (std::ranges::count(symbols, symbol) == 0) continue;
    if (size(source) == size(at)) return {{source}, true};
    if (model_.constant(source.value) == nullptr) derivation.sources.push_back(source);
  }
  return derivation;
}

/// The axes of the data that cover the same stretch of memory as the axis of the result.
History::Derivation History::derive_from_reshape(const Node& node, TensorAxis at) const {
  const ValueId data = node.input(0);
  if (!sizes_[data].shape || is_stand_in(data)) return {};
  const Dim before = product(shape(at.value), 0, at.axis);
  const Dim through = before * size(at);
  for (size_t first = 0; first < shape(data).size(); ++first) {
    if (product(shape(data), 0, first) != before) continue;
    if (shape(data)[first] == 1 && size(at) != 1) continue;
    std::vector<TensorAxis> sources;
    for (size_t last = first; last < shape(data).size(); ++last) {
      sources.push_back({data, last});
      if (product(shape(data), 0, last + 1) == through) return {sources, sources.size() == 1};
    }
  }
  return {};
}

TensorAxis History::skip_copies(TensorAxis at) const {
  while (producers_[at.value] != nullptr) {
    const Derivation derivation = derive(at);
    if (!derivation.copied) break;
    at = derivation.sources[0];
  }
  return at;
}

TensorAxis History::skip_to_reshape(TensorAxis at) const {
  while (producers_[at.value] != nullptr && !is_reshape(*producers_[at.value])) {
    const Derivation derivation = derive(at);
    if (!derivation.copied) break;
    at = derivation.sources[0];
  }
  return at;
}

std::string History::describe_value(ValueId id) const {
  const std::string name = quote(model_.name(id));
  if (model_.constant(id) != nullptr) return "constant " + name;
  return std::ranges::count(model_.graph.inputs, id) > 0 ? "input " + name : name;
}

std::string History::describe_axis(TensorAxis at) const {
  return format("axis {} of {} {}", at.axis, describe_value(at.value), shape(at.value));
}

std::string History::describe_step(TensorAxis at, const std::vector<TensorAxis>& sources) const {
  const Node& node = *producers_[at.value];
  const std::string actor = describe(node, model_);
  if (is_reshape(node) && !sources.empty()) {
    // Name the tensor where these axes began, if they all began side by side in one.
    std::vector<TensorAxis> origins;
    for (const TensorAxis source : sources) origins.push_back(skip_copies(source));
    const bool together = std::ranges::adjacent_find(origins, [](TensorAxis a, TensorAxis b) {
                            return a.value != b.value || a.axis + 1 != b.axis;
                          }) == origins.end();
    const auto& merged = together ? origins : sources;
    return format("{} merged {} of {} {} into {}", actor, list_axes(merged),
                  describe_value(merged[0].value), shape(merged[0].value), size(at));
  }
  if (!sources.empty()) {
    std::vector<std::string> sizes;
    sizes.reserve(sources.size());
    for (const TensorAxis source : sources) sizes.push_back(to_string(size(source)));
    return format("{} made {} from {}", actor, size(at), enumerate(sizes));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const InputSchema& parameter = node.schema->input(i);
    if (!parameter.decides_sizes || node.inputs[i] == no_value) continue;
    const Fact& fact = sizes_[node.inputs[i]];
    if (!fact.values || fact.values->empty()) continue;
    const bool constant = model_.constant(node.inputs[i]) != nullptr;
    return format("{} took {} from its {}{} {}", actor, size(at), constant ? "constant " : "",
                  parameter.name, values_to_string(fact));
  }
  return format("{} made {} on axis {} of {}", actor, size(at), at.axis, describe_value(at.value));
}

std::vector<std::string> History::trace(TensorAxis at) const {
  std::vector<std::string> steps;
  size_t untold = 0;
  for (at = skip_copies(at); producers_[at.value] != nullptr;) {
    const std::vector<TensorAxis> sources = derive(at).sources;
    const bool last = sources.empty() || is_reshape(*producers_[at.value]);
    if (last && untold > 0) steps.push_back(format("({} more nodes change it)", untold));
    if (last || steps.size() < most_steps_told) {
      steps.push_back(describe_step(at, sources));
    } else {
      ++untold;
    }
    if (last) return steps;
    at = skip_copies(sources[0]);
  }
  if (untold > 0) steps.push_back(format("({} more nodes change it)", untold));
  steps.push_back(format("{} is {}", size(at), describe_axis(at)));
  return steps;
}

std::vector<const Node*> History::shapers(TensorAxis at) const {
  std::vector<const Node*> nodes;
  for (at = skip_copies(at); producers_[at.value] != nullptr;) {
    nodes.push_back(producers_[at.value]);
    const std::vector<TensorAxis> sources = derive(at).sources;
    if (sources.empty()) break;
    at = skip_copies(sources[0]);
  }
  return nodes;
}

std::vector<bool> History::ancestry(ValueId id) const {
  std::vector<bool> reached(producers_.size(), false);
  for (std::vector<ValueId> pending = {id}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (reached[next]) continue;
    reached[next] = true;
    const Node* node = producers_[next];
    if (node == nullptr) continue;
    std::ranges::copy(reads(*node), std::back_inserter(pending));
    for (const Graph& subgraph : node->subgraphs)
      std::ranges::copy(subgraph.outputs, std::back_inserter(pending));
  }
  return reached;
}

std::vector<ValueId> History::inputs_behind(ValueId id) const {
  const std::vector<bool> reached = ancestry(id);
  std::vector<ValueId> inputs = model_.graph.inputs;
  std::erase_if(inputs, [&](ValueId input) { return !reached[input]; });
  return inputs;
}

}  // namespace onnxrun
