#include "shape/infer/inference.h"

#include <algorithm>

#include "shape/dim/work_limit.h"
#include "shape/rules/rule.h"

namespace onnxrun {
namespace {

constexpr size_t work_per_value = 16;
/// Throwing is slow.
constexpr size_t work_per_fault = 512;

/// Whether every run of the graph meets one of these faults. One in a subgraph that may be passed
/// over does not count, although its reach may be the same as the graph's.
bool always_meets(const Graph& graph, std::span<const Finding> findings, const Inference& facts) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (std::ranges::count(findings, &node, &Finding::node) > 0) return true;
    if (!node.is("If") || facts[node.input(0)].type == DType::undefined) return false;
    if (const auto taken = facts.taken_branch(node))
      return always_meets(node.subgraphs[*taken], findings, facts);
    return node.subgraphs.size() == 2 && always_meets(node.subgraphs[0], findings, facts) &&
           always_meets(node.subgraphs[1], findings, facts);
  });
}

}  // namespace

Inference::Inference(const Model& model, const std::vector<Fact>& inputs, Observations observed)
    : model_(model), observed_(std::move(observed)), facts_(model.values.size()) {
  charge_work(work_per_value * facts_.size());
  for (size_t id = 0; id < facts_.size(); ++id) {
    if (const auto& constant = model.values[id].constant) facts_[id] = Fact::of(*constant);
  }
  for (size_t i = 0; i < inputs.size(); ++i) set(model.graph.inputs[i], inputs[i]);
}

Inference::Inference(const Model& model, const InputFacts& inputs)
    : Inference(model, inputs.facts) {
  takes_sizes_literally_ = inputs.as_intended;
}

Inference& Inference::run(Substitution substitution) {
  substitution_ = std::move(substitution);
  visit(model_.graph, Reach::always);
  substitution_ = {};
  return *this;
}

void Inference::set(ValueId id, Fact fact) {
  if (id == no_value) return;
  if (std::cmp_greater_equal(id, facts_.size())) facts_.resize(id + 1);
  const auto seen = observed_.find(id);
  const bool overruled =
      seen != observed_.end() && (seen->second.values || seen->second.shape != fact.shape);
  if (overruled) {
    // A run notes nothing of what a sequence or a map holds.
    const Fact inferred = std::exchange(fact, seen->second);
    if (fact.type == inferred.type)
      std::tie(fact.item, fact.key_type) = std::tie(inferred.item, inferred.key_type);
  }
  facts_[id] = std::move(fact);
}

std::vector<const Fact*> Inference::inputs_of(const Node& node) const {
  std::vector<const Fact*> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) inputs.push_back(id == no_value ? nullptr : &facts_[id]);
  return inputs;
}

const Finding* Inference::fatal_finding() const {
  const auto found = std::ranges::find(findings_, Reach::always, &Finding::reach);
  return found == findings_.end() ? nullptr : &*found;
}

const Node& Inference::as_judged(const Node& node) const {
  const auto found = substitutes_.find(&node);
  return found != substitutes_.end() ? found->second : node;
}

bool Inference::visit(const Graph& graph, Reach reach) {
  const size_t before = findings_.size();
  for (const Node& node : graph.nodes) visit(node, reach);
  return findings_.size() == before ||
         !always_meets(graph, std::span(findings_).subspan(before), *this);
}

bool Inference::visit(const Node& node, Reach reach) {
  charge_work(work_per_value * (node.inputs.size() + node.outputs.size()));
  if (substitution_) {
    substitutes_.erase(&node);
    if (auto substitute = substitution_(node, reach)) substitutes_[&node] = std::move(*substitute);
  }
  const Node& judged = as_judged(node);
  const std::vector<const Fact*> inputs = inputs_of(judged);
  std::vector<Fact> outputs(node.outputs.size());
  Ledger ledger{.takes_sizes_literally = takes_sizes_literally_};
  bool proved = false;
  try {
    check_inputs(judged);
    if (are_typed(inputs)) {
      proved = apply_rule(judged, inputs, outputs, &ledger) && ledger.open.empty();
      if (node.is("If")) visit_if(node, reach, outputs);
      if (node.is("Loop")) visit_loop(node, reach, outputs);
      if (node.is("Scan")) visit_scan(node, reach, outputs);
      if (node.is("SequenceMap")) visit_map(node, reach, outputs);
    }
    for (const Requirement& requirement : ledger.open)
      conditions_.push_back({&node, requirement, reach});
  } catch (const Fault& fault) {
    charge_work(work_per_fault);
    findings_.push_back({&node, fault, reach});
    std::ranges::fill(outputs, Fact{});
  }
  for (size_t i = 0; i < outputs.size(); ++i) set(node.outputs[i], std::move(outputs[i]));
  return proved;
}

}  // namespace onnxrun
