// A model's shapes as its author meant them, and the sizes that it accepts.
#pragma once

#include <onnxrun/shapes.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shape/infer/inference.h"
#include "shape/sizes/size_set.h"

namespace onnxrun {

struct SizeRule {
  enum class Kind {
    ordinary,
    frozen,      ///< What is declared dynamic is tied to a number, or to a narrow band.
    impossible,  ///< No size meets it.
  };

  Kind kind = Kind::ordinary;
  std::string text;
  std::vector<const InputSymbol*> symbols;
  /// The first node that needs it, unless it is ordinary.
  const Node* node = nullptr;
  std::function<bool(const Sizes&)> holds;
};

class Analysis {
 public:
  /// `dims` fixes some of the symbols. Throws if it has a name that the model lacks.
  /// If finding the rules takes more than `work`, it has none, and only its facts are of use.
  explicit Analysis(const Model& model, const Sizes& dims = {}, std::optional<int64_t> work = {});
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  const Model& model() const { return model_; }
  const InputFacts& inputs() const { return inputs_; }
  /// True of every run that succeeds, on inputs that are as `intended_inputs` describes them.
  const Inference& facts() const { return *facts_; }
  /// The same without supposing that axes with one name have one size.
  const Inference& unshared_facts() const;
  bool is_live(const Node& node) const { return live_.contains(&node); }

  const std::vector<SizeRule>& rules() const { return rules_; }
  /// "axis 1 of mask must equal axis 1 of ids", if some node depends on that. Else empty.
  std::string sharing_rule(const InputSymbol& symbol, TensorAxis sharer) const;

  /// A few different sizes that meet all rules.
  std::vector<Sizes> samples() const;
  /// Whether the two are seen to differ at sizes that meet all rules. Their forms alone may differ.
  bool can_differ(const Dim& a, const Dim& b) const;
  /// Small sizes that meet all rules, or as many of them as could be met.
  Sizes smallest() const;
  /// Sizes that meet all rules, and are those that are `wanted` or close to them.
  std::optional<Sizes> accepted_near(Sizes wanted) const;
  /// The closest sizes of one symbol, below and above its own, that meet its rules.
  std::vector<int64_t> nearest(const InputSymbol& symbol, Sizes sizes) const;

  /// Its name, or "axis 1 of x" if the file gives it none worth repeating.
  std::string name_of(const InputSymbol& symbol) const;
  std::string name_of(TensorAxis at) const;

 private:
  /// What one symbol, or one combination of several, must meet.
  struct Demands {
    std::vector<Requirement> requirements;
    std::vector<const Node*> nodes;
  };

  void infer();
  bool must_hold(const Condition& condition) const;
  /// These return whether they have learnt tighter bounds, which may simplify the shapes.
  bool learn_limits();
  bool find_rules_within(std::optional<int64_t> work);
  bool find_rules();
  void add_rule(const InputSymbol& symbol, const Demands& demands);
  void add_rule(const Requirement& requirement, const Node* node);
  bool meets_rules(const InputSymbol& symbol, const Sizes& sizes) const;
  /// Moves single symbols until the rules that tie several together hold. Returns whether all do.
  bool adjust(Sizes& sizes) const;

  const Model& model_;
  std::unordered_set<const Node*> live_;
  std::map<std::string, Bounds> given_;
  std::map<std::string, Bounds> bounds_;
  InputFacts inputs_;
  std::optional<Inference> facts_;
  mutable std::optional<Inference> unshared_facts_;
  std::map<std::string, SizeSet> sets_;
  std::vector<SizeRule> rules_;
  /// The search for them is slow, and most models never need it.
  mutable std::optional<std::vector<Sizes>> probes_;
};

/// The public form of a fact. Where that has no type, the declared one stands in.
TensorInfo info_of(const Value& value, const Fact& whole);

}  // namespace onnxrun
