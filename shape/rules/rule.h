// One shape rule per operator. The same rule serves symbols at creation and numbers per run.
#pragma once

#include <map>
#include <span>

#include "shape/facts/node_view.h"

namespace onnxrun {

struct Rule {
  std::string_view op;
  /// Sets the types and shapes of the outputs, and states what the inputs must be like.
  void (*infer)(const NodeView& node);
};

/// Null if the operator is not supported.
const Rule* find_rule(const Node& node);

/// Whether each input that is present has a type, as a rule needs.
bool are_typed(std::span<const Fact* const> inputs);

/// Fills `outputs`, and returns false if it could give no more than their types. Throws a Fault.
bool apply_rule(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs,
                Ledger* ledger = nullptr);

/// The nodes that have no schema, under "Op (domain, version)".
std::map<std::string, std::vector<const Node*>> unsupported_operators(const Model& model);

/// A line of help for such a node, if there is any that needs no search.
std::string help_for_unsupported(const Node& node);

}  // namespace onnxrun
