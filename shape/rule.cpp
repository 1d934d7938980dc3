#include "shape/rule.h"

#include <map>
#include <unordered_map>

#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using Registry = std::unordered_map<std::string_view, std::vector<Rule>>;

Registry build_registry() {
  Registry registry;
  for (const auto& family : {elementwise_rules, linear_rules, window_rules, recurrent_rules,
                             reduction_rules, reshape_rules, movement_rules, index_rules,
                             resize_rules, source_rules, control_flow_rules}) {
    for (const Rule& rule : family()) registry[rule.op()].push_back(rule);
  }
  return registry;
}

bool strip(std::string_view& word, std::string_view suffix) {
  const bool found = word.ends_with(suffix);
  if (found) word.remove_suffix(suffix.size());
  return found;
}

}  // namespace

Rule::Rule(std::string_view op, std::string_view signature, Function function, int64_t since)
    : op_(op), function_(function), since_(since) {
  while (!signature.empty()) {
    std::string_view word = signature.substr(0, signature.find(' '));
    signature.remove_prefix(std::min(word.size() + 1, signature.size()));
    variadic_ = strip(word, "...");
    const bool optional = strip(word, "?");
    const bool decides_sizes = word.starts_with('$');
    parameters_.push_back({word.substr(decides_sizes ? 1 : 0), optional, decides_sizes});
  }
}

const Parameter& Rule::parameter(size_t input) const {
  static constexpr Parameter fused{"operand", true};
  if (input < parameters_.size()) return parameters_[input];
  return variadic_ ? parameters_.back() : fused;
}

void Rule::check_inputs(const Node& node) const {
  if (!variadic_ && node.inputs.size() > parameters_.size() && node.epilogue.absorbed.empty()) {
    throw Fault::malformed(format("takes at most {}, but has {}",
                                  count_of(std::ssize(parameters_), "input"), node.inputs.size()));
  }
  for (size_t i = 0; i < std::max(parameters_.size(), node.inputs.size()); ++i) {
    if (node.input(i) == no_value && !parameter(i).optional) {
      throw Fault::malformed(format("lacks its input {}", parameter(i).name));
    }
  }
}

bool Rule::apply(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs,
                 Ledger* ledger) const {
  check_inputs(node);
  const NodeView view(node, inputs, outputs, ledger);
  std::ranges::fill(outputs, Fact{view.has_input(0) ? view.type(0) : DType::undefined});
  try {
    function_(view);
  } catch (const Undetermined&) {
    return false;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].shape) continue;
    throw Fault::malformed(format("makes {}, but the model expects {}",
                                  count_of(static_cast<int64_t>(i), "output"), outputs.size()));
  }
  return true;
}

const Rule* find_rule(const Node& node) {
  static const Registry registry = build_registry();
  const auto found = registry.find(node.qualified_op());
  if (found == registry.end()) return nullptr;
  const Rule* newest = nullptr;
  for (const Rule& rule : found->second) {
    if (rule.since() > node.opset) continue;
    if (newest == nullptr || rule.since() > newest->since()) newest = &rule;
  }
  return newest;
}

const Rule& rule_for(const Node& node) {
  const Rule* rule = find_rule(node);
  if (rule == nullptr) throw Fault::unsupported(format("is not supported at opset {}", node.opset));
  return *rule;
}

std::map<std::string, std::vector<const Node*>> unsupported_operators(const Model& model) {
  std::map<std::string, std::vector<const Node*>> missing;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (find_rule(node) != nullptr) continue;
      const std::string domain = node.domain.empty() ? "ai.onnx" : escape(node.domain);
      missing[format("{} (domain {}, version {})", escape(node.op), domain, node.opset)].push_back(
          &node);
    }
  });
  return missing;
}

void require_supported(const Model& model) {
  const auto missing = unsupported_operators(model);
  if (missing.empty()) return;

  std::string message = format("the model uses {} that onnxrun does not support",
                               count_of(std::ssize(missing), "operator"));
  for (const auto& [op, nodes] : missing) {
    message += format("\n  {} in {}", op, describe(*nodes[0], model));
    if (nodes.size() > 1) message += format(" and {} more", nodes.size() - 1);
  }
  throw Error(ErrorKind::unsupported, message, missing.begin()->second[0]->name);
}

}  // namespace onnxrun
