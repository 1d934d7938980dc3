#include "shape/rules/rule.h"

#include <map>
#include <unordered_map>

#include "graph/core/limits.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using Registry = std::unordered_map<std::string_view, std::vector<Rule>>;

const Registry& registry() {
  static const Registry all = [] {
    Registry rules;
    for (const auto& family : {algebra_rules,
                               attention_rules,
                               blocks_rules,
                               cast_rules,
                               contrib_attention_rules,
                               control_flow_rules,
                               convolution_rules,
                               detection_rules,
                               elementwise_rules,
                               index_rules,
                               matmul_rules,
                               movement_rules,
                               normalization_rules,
                               pooling_rules,
                               quantization_rules,
                               quantized_product_rules,
                               random_rules,
                               recurrent_rules,
                               reduction_rules,
                               reshape_rules,
                               resize_rules,
                               sampling_rules,
                               selection_rules,
                               sequence_rules,
                               signal_rules,
                               softmax_rules,
                               source_rules,
                               stateful_rules,
                               text_rules}) {
      for (const Rule& rule : family()) rules[rule.op()].push_back(rule);
    }
    return rules;
  }();
  return all;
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
    Parameter parameter{.optional = optional, .decides_sizes = word.starts_with('$')};
    if (word.starts_with('@')) parameter.takes = Parameter::Takes::sequence;
    if (word.starts_with('*')) parameter.takes = Parameter::Takes::anything;
    parameter.name = word.substr(word.find_first_not_of("$@*"));
    parameters_.push_back(parameter);
  }
}

const Parameter& Rule::parameter(size_t input) const {
  static constexpr Parameter fused{"operand", true};
  if (input < parameters_.size()) return parameters_[input];
  return variadic_ ? parameters_.back() : fused;
}

void Rule::check_inputs(const Node& node) const {
  if (!node.subgraphs.empty() && !node.is("If") && !node.is("Loop") && !node.is("Scan") &&
      !node.is("SequenceMap"))
    throw Fault::malformed(
        format("takes no graph as its attribute {}", quote(node.subgraphs[0].role)));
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

void Rule::check_kinds(std::span<const Fact* const> inputs) const {
  using enum Parameter::Takes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Parameter& wanted = parameter(i);
    if (inputs[i] == nullptr || wanted.takes == anything) continue;
    const DType type = inputs[i]->type;
    if (type != DType::undefined && (type == DType::sequence) == (wanted.takes == sequence))
      continue;
    throw Fault(format("needs a {} as {}, but gets {}",
                       wanted.takes == sequence ? "sequence" : "tensor", wanted.name,
                       type == DType::undefined ? "an empty optional" : to_string(*inputs[i])));
  }
}

bool Rule::apply(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs,
                 Ledger* ledger) const {
  check_inputs(node);
  check_kinds(inputs);
  const NodeView view(node, inputs, outputs, ledger);
  std::ranges::fill(outputs, Fact{view.has_input(0) ? view.type(0) : DType::undefined});
  bool is_determined = true;
  try {
    function_(view);
  } catch (const Undetermined&) {
    is_determined = false;
  }
  for (const Fact& output : outputs) {
    if (output.shape && output.shape->size() > limits::rank)
      throw Fault::unsupported(format("makes a tensor of more than {} axes", limits::rank));
  }
  if (!is_determined) return false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].shape) continue;
    throw Fault::malformed(format("makes {}, but the model expects {}",
                                  count_of(static_cast<int64_t>(i), "output"), outputs.size()));
  }
  return true;
}

std::vector<const Rule*> all_rules() {
  std::vector<const Rule*> all;
  for (const auto& [op, rules] : registry()) {
    for (const Rule& rule : rules) all.push_back(&rule);
  }
  std::ranges::sort(all, {}, [](const Rule* rule) { return std::pair(rule->op(), rule->since()); });
  return all;
}

const Rule* find_rule(const Node& node) {
  const auto found = registry().find(node.qualified_op());
  if (found == registry().end()) return nullptr;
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
