#include "shape/inference.h"

#include <algorithm>

#include "graph/types.h"
#include "shape/rule.h"

namespace onnxrun {
namespace {

/// A scalar condition as 1, 0 or an expression of sizes.
std::optional<Dim> truth(const Fact& fact) {
  if (!fact.values || fact.values->size() != 1) return std::nullopt;
  if (const auto real = fact.values->front().real) return *real != 0 ? 1 : 0;
  const Dim& value = fact.values->front().numerator;
  return fact.type == DType::boolean ? value : 1 - is_equal(value, 0);
}

/// What holds for a tensor that is `a` if `condition` is 1, and else `b`.
Fact either(const Fact& a, const Fact& b, const std::optional<Dim>& condition = {}) {
  if (a == b) return a;
  if (a.type != b.type) return {};
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return {a.type};
  Dims shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& other = (*b.shape)[axis];
    if (shape[axis] == other) continue;
    shape[axis] = condition ? select(*condition, shape[axis], other) : Dim::unknown();
  }
  return {a.type, shape};
}

/// A tensor that a loop carries, and the sizes that have been seen to change between iterations.
class Carried {
 public:
  explicit Carried(const Fact& initial)
      : fact_{initial.type, initial.shape}, varies_(initial.shape ? initial.shape->size() : 0) {}

  const Fact& fact() const { return fact_; }

  /// Makes the fact hold for `next` too. Returns whether it had to change.
  bool widen(const Fact& next) {
    if (fact_.type != next.type) return std::exchange(fact_, {}).type != DType::undefined;
    if (!fact_.shape) return false;
    if (!next.shape || next.shape->size() != varies_.size()) {
      fact_.shape.reset();
      return true;
    }
    bool changed = false;
    for (size_t axis = 0; axis < varies_.size(); ++axis) {
      if (varies_[axis] || (*fact_.shape)[axis] == (*next.shape)[axis]) continue;
      (*fact_.shape)[axis] = Dim::unknown();
      varies_[axis] = changed = true;
    }
    return changed;
  }

  /// After the loop, a size that varies is none of those that the body saw.
  Fact final_fact() const {
    Fact last = fact_;
    for (size_t axis = 0; last.shape && axis < varies_.size(); ++axis) {
      if (varies_[axis]) (*last.shape)[axis] = Dim::unknown();
    }
    return last;
  }

 private:
  Fact fact_;
  std::vector<bool> varies_;
};

/// The iterations' results, stacked.
Fact stacked(const Fact& item, const Dim& trips) {
  if (!item.shape) return {item.type};
  Dims shape = {trips};
  // With no iteration there is no item to take sizes from, and only numbers survive.
  for (const Dim& size : *item.shape) {
    const bool certain = size.is_number() || (size.is_closed() && provably_at_least(trips, 1));
    shape.push_back(certain ? size : Dim::unknown());
  }
  return {item.type, shape};
}

}  // namespace

Inference::Inference(const Model& model, const std::vector<Fact>& inputs, Observations observed)
    : model_(model), observed_(std::move(observed)), facts_(model.values.size()) {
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
  facts_[id] = overruled ? seen->second : std::move(fact);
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

std::optional<size_t> Inference::taken_branch(const Node& node) const {
  const auto condition = truth(facts_[node.input(0)]);
  if (!condition || !condition->is_number()) return std::nullopt;
  return node.subgraph_index(*condition == 0 ? "else_branch" : "then_branch");
}

bool Inference::visit(const Graph& graph, Reach reach) {
  const size_t before = findings_.size();
  for (const Node& node : graph.nodes) visit(node, reach);
  return std::none_of(findings_.begin() + static_cast<ptrdiff_t>(before), findings_.end(),
                      [&](const Finding& finding) { return finding.reach == reach; });
}

bool Inference::visit(const Node& node, Reach reach) {
  if (substitution_) {
    substitutes_.erase(&node);
    if (auto substitute = substitution_(node, reach)) substitutes_[&node] = std::move(*substitute);
  }
  const Node& judged = as_judged(node);
  const std::vector<const Fact*> inputs = inputs_of(judged);
  const bool typed = std::ranges::all_of(
      inputs, [](const Fact* fact) { return fact == nullptr || fact->type != DType::undefined; });
  std::vector<Fact> outputs(node.outputs.size());
  Ledger ledger{.takes_sizes_literally = takes_sizes_literally_};
  bool proved = false;
  try {
    const Rule& rule = rule_for(node);
    rule.check_inputs(node);
    if (typed) {
      proved = rule.apply(judged, inputs, outputs, &ledger) && ledger.open.empty();
      if (node.is("If")) visit_if(node, reach, outputs);
      if (node.is("Loop")) visit_loop(node, reach, outputs);
    }
    for (const Requirement& requirement : ledger.open)
      conditions_.push_back({&node, requirement, reach});
  } catch (const Fault& fault) {
    findings_.push_back({&node, fault, reach});
    std::ranges::fill(outputs, Fact{});
  }
  for (size_t i = 0; i < outputs.size(); ++i) set(node.outputs[i], std::move(outputs[i]));
  return proved;
}

void Inference::visit_if(const Node& node, Reach reach, std::vector<Fact>& outputs) {
  const auto results = [&](const Graph& branch) {
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = facts_[branch.outputs[i]];
  };
  const size_t then_index = node.subgraph_index("then_branch");
  const Graph& then_branch = node.subgraphs[then_index];
  const Graph& else_branch = node.subgraphs[node.subgraph_index("else_branch")];
  if (const auto taken = taken_branch(node)) {
    visit(*taken == then_index ? else_branch : then_branch, Reach::never);
    visit(node.subgraphs[*taken], reach);
    results(node.subgraphs[*taken]);
    return;
  }

  const Reach inner = std::max(reach, Reach::sometimes);
  const bool then_works = visit(then_branch, inner);
  const bool else_works = visit(else_branch, inner);
  // A run that gets past this node has not taken a branch that fails.
  results(then_works ? then_branch : else_branch);
  if (!then_works || !else_works) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = either(outputs[i], facts_[else_branch.outputs[i]], truth(facts_[node.input(0)]));
  }
}

void Inference::visit_loop(const Node& node, Reach reach, std::vector<Fact>& outputs) {
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  std::vector<Carried> carried;
  for (size_t i = 2; i < node.inputs.size(); ++i) carried.emplace_back(facts_[node.inputs[i]]);
  set(body.inputs[0], {DType::int64, Dims{}});
  set(body.inputs[1], {DType::boolean, Dims{}});

  const auto findings = std::ssize(findings_);
  auto conditions = std::ssize(conditions_);
  const auto is_met = [&](ValueId id, const auto& test) {
    return id == no_value || test(facts_[id]);
  };
  bool is_sure_to_run =
      is_met(node.input(0),
             [](const Fact& trips) {
               return trips.values && provably_at_least(trips.values->front().numerator, 1);
             }) &&
      is_met(node.input(1), [](const Fact& condition) { return truth(condition) == 1; });
  for (bool changed = true; changed;) {
    findings_.erase(findings_.begin() + findings, findings_.end());
    conditions_.erase(conditions_.begin() + conditions, conditions_.end());
    for (size_t i = 0; i < carried.size(); ++i) set(body.inputs[2 + i], carried[i].fact());
    // A body that fails on its first pass has no second, and what it would give does not matter.
    if (!visit(body, is_sure_to_run ? reach : std::max(reach, Reach::sometimes))) break;
    if (std::exchange(is_sure_to_run, false)) conditions = std::ssize(conditions_);
    changed = false;
    for (size_t i = 0; i < carried.size(); ++i)
      changed |= carried[i].widen(facts_[body.outputs[1 + i]]);
  }

  const Dim trips = trip_count(node, body);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] =
        i < carried.size() ? carried[i].final_fact() : stacked(facts_[body.outputs[1 + i]], trips);
  }
}

Dim Inference::trip_count(const Node& loop, const Graph& body) const {
  if (loop.input(0) == no_value || !facts_[loop.input(0)].values) return Dim::unknown();
  if (loop.input(1) != no_value) {
    const ValueId next = body.outputs[0];
    const bool passes_it_on =
        next == body.inputs[1] || std::ranges::any_of(body.nodes, [&](const Node& node) {
          return node.is("Identity") && node.input(0) == body.inputs[1] && node.output(0) == next;
        });
    const bool never_stops = passes_it_on || truth(facts_[next]) == 1;
    if (truth(facts_[loop.input(1)]) != 1 || !never_stops) return Dim::unknown();
  }
  return max(facts_[loop.input(0)].values->front().numerator, 0);
}

}  // namespace onnxrun
