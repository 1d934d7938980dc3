// The part of Inference that works out If, Loop, Scan and SequenceMap from their subgraphs.
#include <algorithm>
#include <utility>

#include "graph/core/types.h"
#include "shape/infer/inference.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// A scalar condition as 1, 0 or an expression of sizes.
std::optional<Dim> truth(const Fact& fact) {
  if (!fact.values || fact.values->size() != 1) return std::nullopt;
  if (const auto real = fact.values->front().real) return *real != 0 ? 1 : 0;
  const Dim& value = fact.values->front().numerator;
  return fact.type == DType::boolean ? value : 1 - is_equal(value, 0);
}

/// Whether `wider` says less than `fact`, other than by having new symbols.
bool says_less(const Fact& wider, const Fact& fact) {
  if (wider.type != fact.type || wider.is_optional != fact.is_optional ||
      (fact.shape && (!wider.shape || wider.shape->size() != fact.shape->size())))
    return true;
  for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
    if ((*fact.shape)[axis].is_closed() && (*wider.shape)[axis] != (*fact.shape)[axis]) return true;
  }
  return fact.item && (!wider.item || says_less(*wider.item, *fact.item));
}

/// A value that a loop carries, and the sizes that have been seen to change between iterations.
class Carried {
 public:
  explicit Carried(Fact initial)
      : fact_(std::move(initial)), varies_(fact_.shape ? fact_.shape->size() : 0) {
    fact_.values.reset();
  }

  const Fact& fact() const { return fact_; }

  /// Makes the fact hold for `next` too. Returns whether it had to change.
  bool widen(const Fact& next) {
    Fact wider = either(fact_, next);
    bool changed = false;
    for (size_t axis = 0; wider.shape && axis < varies_.size(); ++axis) {
      Dim& size = (*wider.shape)[axis];
      if (varies_[axis]) size = (*fact_.shape)[axis];
      if (size != (*fact_.shape)[axis]) varies_[axis] = changed = true;
    }
    changed = changed || says_less(wider, fact_);
    fact_ = std::move(wider);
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

Fact without_axis(const Fact& fact, int64_t axis) {
  if (!fact.shape) return {fact.type};
  Dims shape = *fact.shape;
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(normalize_axis(axis, shape.size())));
  return {fact.type, shape};
}

/// For a result that is collected over the iterations.
Fact require_tensor(const Fact& item) {
  if (!holds_tensors(item.type)) return item;
  throw Fault(format("can collect only tensors, but its body gives a {}", item));
}

/// The iterations' results, stacked.
Fact stacked(const Fact& item, const Dim& trips, int64_t axis = 0) {
  if (!require_tensor(item).shape) return {item.type};
  Dims shape;
  // With no iteration there is no item to take sizes from, and only numbers survive.
  for (const Dim& size : *item.shape) {
    const bool certain = size.is_number() || (size.is_closed() && provably_at_least(trips, 1));
    shape.push_back(certain ? size : Dim::unknown());
  }
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(normalize_axis(axis, shape.size() + 1)),
               trips);
  return {item.type, shape};
}

}  // namespace

std::optional<size_t> Inference::taken_branch(const Node& node) const {
  const auto condition = truth(facts_[node.input(0)]);
  if (!condition || !condition->is_number()) return std::nullopt;
  return node.subgraph_index(*condition == 0 ? "else_branch" : "then_branch");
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

std::vector<Fact> Inference::iterate(const Graph& body, const std::vector<Fact>& initial,
                                     size_t first_input, size_t first_output, bool is_sure_to_run,
                                     Reach reach) {
  std::vector<Carried> carried(initial.begin(), initial.end());
  const auto findings = std::ssize(findings_);
  auto conditions = std::ssize(conditions_);
  for (bool changed = true; changed;) {
    findings_.erase(findings_.begin() + findings, findings_.end());
    conditions_.erase(conditions_.begin() + conditions, conditions_.end());
    for (size_t i = 0; i < carried.size(); ++i)
      set(body.inputs[first_input + i], carried[i].fact());
    // A body that fails on its first pass has no second, and what it would give does not matter.
    if (!visit(body, is_sure_to_run ? reach : std::max(reach, Reach::sometimes))) break;
    if (std::exchange(is_sure_to_run, false)) conditions = std::ssize(conditions_);
    changed = false;
    for (size_t i = 0; i < carried.size(); ++i)
      changed |= carried[i].widen(facts_[body.outputs[first_output + i]]);
  }
  std::vector<Fact> last(carried.size());
  std::ranges::transform(carried, last.begin(), &Carried::final_fact);
  return last;
}

void Inference::visit_loop(const Node& node, Reach reach, std::vector<Fact>& outputs) {
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  std::vector<Fact> carried;
  for (size_t i = 2; i < node.inputs.size(); ++i) carried.push_back(facts_[node.inputs[i]]);
  set(body.inputs[0], {DType::int64, Dims{}});
  set(body.inputs[1], {DType::boolean, Dims{}});
  const auto is_met = [&](ValueId id, const auto& test) {
    return id == no_value || test(facts_[id]);
  };
  const bool is_sure_to_run =
      is_met(node.input(0),
             [](const Fact& trips) {
               return trips.values && provably_at_least(trips.values->front().numerator, 1);
             }) &&
      is_met(node.input(1), [](const Fact& condition) { return truth(condition) == 1; });
  carried = iterate(body, carried, 2, 1, is_sure_to_run, reach);

  const Dim trips = trip_count(node, body);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = i < carried.size() ? carried[i] : stacked(facts_[body.outputs[1 + i]], trips);
  }
}

void Inference::visit_scan(const Node& node, Reach reach, std::vector<Fact>& outputs) {
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  const Scanning scan = scanning(node);
  const auto input = [&](size_t i) {
    const Fact& fact = facts_[node.inputs[scan.first_state + i]];
    return scan.is_batched ? without_axis(fact, 0) : fact;
  };
  const auto size_of_axis = [](const Fact& fact, int64_t axis) {
    return fact.shape ? (*fact.shape)[normalize_axis(axis, fact.shape->size())] : Dim::unknown();
  };
  std::vector<Fact> states;
  for (size_t i = 0; i < scan.states; ++i) states.push_back(input(i));
  for (size_t i = 0; i < scan.inputs.size(); ++i)
    set(body.inputs[scan.states + i], without_axis(input(scan.states + i), scan.inputs[i].axis));
  const Dim trips = size_of_axis(input(scan.states), scan.inputs[0].axis);
  states = iterate(body, states, 0, 0, !scan.is_batched && provably_at_least(trips, 1), reach);

  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = i < scan.states
                     ? states[i]
                     : stacked(facts_[body.outputs[i]], trips, scan.outputs[i - scan.states].axis);
    if (scan.is_batched)
      outputs[i] = stacked(outputs[i], size_of_axis(facts_[node.inputs.back()], 0));
  }
}

void Inference::visit_map(const Node& node, Reach reach, std::vector<Fact>& outputs) {
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Fact& given = facts_[node.inputs[i]];
    set(body.inputs[i], given.type == DType::sequence ? given.any_item() : given);
  }
  const Dim length = facts_[node.input(0)].shape.value()[0];
  visit(body, provably_at_least(length, 1) ? reach : std::max(reach, Reach::sometimes));
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = Fact::sequence(require_tensor(facts_[body.outputs[i]]), length);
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
