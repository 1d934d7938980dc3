// Patterns of nodes, written like the formula that they compute:
//
//   const Pattern x = anything();
//   const Pattern swish = x * op("Sigmoid", {x});
//
// A Pattern that stands in several places matches one value in all of them. A match of the
// operators can still have an objection, such as a constant that differs. It is then a near miss.
#pragma once

#include <functional>
#include <memory>

#include "graph/ir/wiring.h"
#include "shape/infer/inference.h"

namespace onnxrun {

class Match;

class Pattern {
 public:
  /// It may look at whatever has been matched so far. The ranks of all that are known.
  using Test = std::function<bool(const Match& match, ValueId id)>;

  /// A constant with one element, which equals `value` as far as float32 goes.
  Pattern(double value);  // NOLINT(google-explicit-constructor)

  /// A value that fails the test does not match.
  Pattern where(Test test) const;
  /// A value that fails the test is a near miss. `complaint` follows the name of its node.
  Pattern require(Test test, std::string_view complaint) const;
  /// For an `op` whose result nodes outside the pattern may read too.
  Pattern shared() const;

 private:
  friend class Match;
  friend Pattern anything();
  friend Pattern op(std::string_view qualified_op, std::vector<Pattern> inputs);
  friend Pattern operator|(const Pattern& a, const Pattern& b);

  struct Term;
  explicit Pattern(Term term);

  std::shared_ptr<const Term> term_;
};

Pattern anything();
Pattern any_constant();
/// A constant with one element.
Pattern any_scalar();
/// The first output of a node whose first inputs are these. Add and Mul take them in either order.
Pattern op(std::string_view qualified_op, std::vector<Pattern> inputs = {});
/// The first is preferred.
Pattern operator|(const Pattern& a, const Pattern& b);

inline Pattern operator+(const Pattern& a, const Pattern& b) { return op("Add", {a, b}); }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return op("Sub", {a, b}); }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return op("Mul", {a, b}); }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return op("Div", {a, b}); }
/// A Mul by the factor, or a Div by its inverse.
Pattern scaled(const Pattern& x, double factor);
/// a * b * factor, however the three are grouped.
Pattern scaled(const Pattern& a, const Pattern& b, double factor);

class Match {
 public:
  struct Part {
    const Node* node;
    bool is_shared = false;
  };

  /// One that has matched nothing yet. The arguments must outlive it.
  Match(const Model& model, const Inference& facts, const Wiring& wiring)
      : model_(&model), facts_(&facts), wiring_(&wiring) {}

  /// Each way in which the pattern matches what `root` makes, the preferred ones first.
  std::vector<Match> find(const Pattern& pattern, const Node& root) const;

  /// `no_value` and null for a part of an alternative that was not taken.
  ValueId operator[](const Pattern& part) const;
  const Node* node(const Pattern& part) const { return wiring_->producer((*this)[part]); }
  const Node& root() const { return *parts.front().node; }

  const Fact& fact(ValueId id) const { return (*facts_)[id]; }
  const Dims& shape(ValueId id) const { return fact(id).shape.value(); }
  const Node& producer(ValueId id) const { return *wiring_->producer(id); }
  const Tensor* constant(ValueId id) const { return model_->constant(id); }
  /// The value of a constant with one element. An exponent may be an integer.
  std::optional<double> scalar(ValueId id) const;
  /// Calls `function` with the NodeView of the value's producer, as for conv_parameters.
  template <class Function>
  auto ask(ValueId id, const Function& function) const {
    return function(NodeView(producer(id), facts_->inputs_of(producer(id))));
  }

  /// Keeps the first objection. `complaint` follows the name of the value's node.
  void object(ValueId id, std::string_view complaint);

  /// The root comes first.
  std::vector<Part> parts;
  /// Empty unless it is a near miss.
  std::string objection;

 private:
  void extend(const Pattern& pattern, ValueId id, std::vector<Match>& found) const;
  void extend_by_node(const Pattern::Term& term, ValueId id, std::vector<Match>& found) const;
  void check_surroundings();

  const Model* model_;
  const Inference* facts_;
  const Wiring* wiring_;
  std::vector<std::pair<const Pattern::Term*, ValueId>> bound_;
  bool has_ranks_ = true;
};

}  // namespace onnxrun
