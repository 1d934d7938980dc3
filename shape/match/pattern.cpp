#include "shape/match/pattern.h"

#include <algorithm>
#include <cmath>

#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {

struct Pattern::Term {
  enum class Kind { anything, number, node, either, guard };

  Kind kind;
  /// A node's inputs, the two alternatives, or what is guarded.
  std::vector<Pattern> operands;
  double value = 0;
  std::string_view op;
  bool is_shared = false;
  Test test;
  std::string_view complaint;
};

Pattern::Pattern(Term term) : term_(std::make_shared<Term>(std::move(term))) {}

Pattern::Pattern(double value) : Pattern(Term{.kind = Term::Kind::number, .value = value}) {}

Pattern Pattern::where(Test test) const { return require(std::move(test), {}); }

Pattern Pattern::require(Test test, std::string_view complaint) const {
  return Pattern(Term{.kind = Term::Kind::guard,
                      .operands = {*this},
                      .test = std::move(test),
                      .complaint = complaint});
}

Pattern Pattern::shared() const {
  Term term = *term_;
  term.is_shared = true;
  return Pattern(std::move(term));
}

Pattern anything() { return Pattern(Pattern::Term{Pattern::Term::Kind::anything}); }

Pattern any_constant() {
  return anything().where(
      [](const Match& match, ValueId id) { return match.constant(id) != nullptr; });
}

Pattern any_scalar() {
  return anything().where(
      [](const Match& match, ValueId id) { return match.scalar(id).has_value(); });
}

Pattern op(std::string_view qualified_op, std::vector<Pattern> inputs) {
  return Pattern(Pattern::Term{
      .kind = Pattern::Term::Kind::node, .operands = std::move(inputs), .op = qualified_op});
}

Pattern operator|(const Pattern& a, const Pattern& b) {
  return Pattern(Pattern::Term{Pattern::Term::Kind::either, {a, b}});
}

Pattern scaled(const Pattern& x, double factor) { return (x * factor) | (x / (1 / factor)); }

Pattern scaled(const Pattern& a, const Pattern& b, double factor) {
  return scaled(a * b, factor) | (scaled(a, factor) * b) | (a * scaled(b, factor));
}

std::vector<Match> Match::find(const Pattern& pattern, const Node& root) const {
  std::vector<Match> found;
  extend(pattern, root.output(0), found);
  for (Match& match : found) match.check_surroundings();
  return found;
}

ValueId Match::operator[](const Pattern& part) const {
  const auto found =
      std::ranges::find(bound_, part.term_.get(), [](const auto& entry) { return entry.first; });
  return found != bound_.end() ? found->second : no_value;
}

std::optional<double> Match::scalar(ValueId id) const {
  if (id == no_value || !fact(id).values || fact(id).values->size() != 1) return std::nullopt;
  const Element& value = fact(id).values->front();
  if (is_floating(fact(id).type) || !value.is_known()) return value.real;
  return static_cast<double>(value.numerator.number());
}

void Match::object(ValueId id, std::string_view complaint) {
  if (!objection.empty()) return;
  const Node* maker = wiring_->producer(id);
  objection = format(
      "{} {}", maker != nullptr ? describe(*maker, *model_) : quote(model_->name(id)), complaint);
}

void Match::extend(const Pattern& pattern, ValueId id, std::vector<Match>& found) const {
  using enum Pattern::Term::Kind;
  const Pattern::Term& term = *pattern.term_;
  if (id == no_value) return;
  if (const ValueId earlier = (*this)[pattern]; earlier != no_value) {
    if (earlier == id) found.push_back(*this);
    return;
  }
  std::vector<Match> matches;
  if (term.kind == anything || (term.kind == number && scalar(id))) matches.push_back(*this);
  if (term.kind == node) extend_by_node(term, id, matches);
  if (term.kind == either || term.kind == guard) {
    for (const Pattern& operand : term.operands) extend(operand, id, matches);
  }
  for (Match& match : matches) {
    match.bound_.emplace_back(&term, id);
    if (!fact(id).shape) {
      match.has_ranks_ = false;
      match.object(id, "has no known rank");
    }
    if (term.kind == number && !(std::abs(scalar(id).value() - term.value) <= 3e-7 * term.value))
      match.object(id, format("is {:.8g}, and not {:.8g}", scalar(id).value(), term.value));
    if (term.kind == guard && !(match.has_ranks_ && term.test(match, id))) {
      if (term.complaint.empty()) continue;
      match.object(id, term.complaint);
    }
    found.push_back(std::move(match));
  }
}

void Match::extend_by_node(const Pattern::Term& term, ValueId id, std::vector<Match>& found) const {
  const Node* maker = wiring_->producer(id);
  if (maker == nullptr || maker->schema == nullptr || maker->schema->name != term.op ||
      maker->output(0) != id)
    return;
  const bool commutes =
      (term.op == "Add" || term.op == "Mul") && maker->input(0) != maker->input(1);
  for (size_t swap = 0; swap < (commutes ? 2 : 1); ++swap) {
    std::vector<Match> partial = {*this};
    partial[0].parts.push_back({maker, term.is_shared});
    for (size_t i = 0; i < term.operands.size(); ++i) {
      for (const Match& match : std::exchange(partial, {}))
        match.extend(term.operands[i], maker->input(i ^ swap), partial);
    }
    std::ranges::move(partial, std::back_inserter(found));
  }
}

void Match::check_surroundings() {
  const auto is_matched = [&](const Node* reader) {
    return std::ranges::count(parts, reader, &Part::node) > 0;
  };
  const auto rank_of = [&](ValueId id) {
    return id != no_value && fact(id).shape ? shape(id).size() : 0;
  };
  for (const auto& [part, is_shared] : parts) {
    for (const ValueId id : part->inputs) {
      const auto has_fewer_axes = [&](ValueId other) {
        return other == id || rank_of(other) < rank_of(id);
      };
      if (scalar(id) && rank_of(id) > 0 && part->inputs.size() > 1 &&
          std::ranges::all_of(part->inputs, has_fewer_axes))
        object(id, "adds axes to the result");
    }
    if (is_shared || part == &root()) continue;
    for (const ValueId id : part->outputs) {
      for (const Node* reader : wiring_->readers(id)) {
        if (is_matched(reader)) continue;
        object(id, reader != nullptr ? "is also read by " + describe(*reader, *model_)
                                     : "is an output");
      }
    }
  }
}

}  // namespace onnxrun
