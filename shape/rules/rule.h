// One shape rule per operator. The same rule serves symbols at creation and numbers per run.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "shape/facts/node_view.h"

namespace onnxrun {

struct Parameter {
  enum class Takes { tensor, sequence, anything };

  std::string_view name;
  bool optional = false;
  /// The sizes of the outputs depend on this input's values.
  bool decides_sizes = false;
  Takes takes = Takes::tensor;
};

class Rule {
 public:
  using Function = void (*)(const NodeView& node);

  /// `signature` names the inputs, as in "data $axes?". `$` marks one whose values decide sizes,
  /// `@` a sequence, `*` one that may be a tensor, a sequence or an empty optional, `?` one that
  /// may
  /// be left out, and `...` a last one that repeats. The rule holds from opset `since` on.
  Rule(std::string_view op, std::string_view signature, Function function, int64_t since = 1);

  std::string_view op() const { return op_; }
  int64_t since() const { return since_; }
  std::span<const Parameter> parameters() const { return parameters_; }
  bool is_variadic() const { return variadic_; }
  const Parameter& parameter(size_t input) const;

  /// Fills `outputs`, and returns false if it could give no more than their types. Throws a Fault.
  bool apply(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs,
             Ledger* ledger = nullptr) const;

  /// Throws a Fault if the node has too few inputs or too many.
  void check_inputs(const Node& node) const;

 private:
  void check_kinds(std::span<const Fact* const> inputs) const;

  std::string_view op_;
  std::vector<Parameter> parameters_;
  bool variadic_ = false;
  Function function_;
  int64_t since_;
};

/// Sorted by operator, and then by opset.
std::vector<const Rule*> all_rules();

/// Null if the operator is not supported at the node's opset.
const Rule* find_rule(const Node& node);

/// Throws a Fault if there is none.
const Rule& rule_for(const Node& node);

/// The nodes that have no rule, under "Op (domain, version)".
std::map<std::string, std::vector<const Node*>> unsupported_operators(const Model& model);

/// Throws an Error that lists every operator of the model that has no rule.
void require_supported(const Model& model);

}  // namespace onnxrun
