#include "shape/rules/rule.h"

#include <map>

#include "graph/core/limits.h"
#include "graph/core/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

/// Tensors, sequences and maps must each be where the schema wants them.
void check_kinds(const Schema& schema, std::span<const Fact* const> inputs) {
  using enum InputSchema::Takes;
  constexpr std::array names = {"tensor", "sequence", "map"};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const InputSchema& wanted = schema.input(i);
    if (inputs[i] == nullptr || wanted.takes == anything) continue;
    const DType type = inputs[i]->type;
    const auto container = type == DType::map ? map : sequence;
    if (type != DType::undefined && wanted.takes == (holds_tensors(type) ? container : tensor))
      continue;
    throw Fault(format("needs a {} as {}, but gets {}", names.at(static_cast<size_t>(wanted.takes)),
                       wanted.name,
                       type == DType::undefined ? "an empty optional" : to_string(*inputs[i])));
  }
}

}  // namespace

void refuse_inputs(const NodeView& node, std::initializer_list<size_t> inputs) {
  for (const size_t i : inputs) {
    if (node.has_input(i))
      throw Fault::unsupported(format("is not supported with the input {}", node.role(i)));
  }
}

void refuse_attributes(const NodeView& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const AttributeSchema* declared = node.node().schema->attribute(name, node.node().opset);
    if (declared == nullptr) continue;
    const int64_t value = node.attributes().integer(name);
    if (value != std::get<int64_t>(declared->fallback.value()))
      throw Fault::unsupported(format("is not supported with {} {}", name, value));
  }
}

const Rule* find_rule(const Node& node) {
  static const auto rules = by_operator<Rule>(
      {algebra_rules,      attention_rules,         blocks_rules,       cast_rules,
       classical_rules,    contrib_attention_rules, control_flow_rules, convolution_rules,
       detection_rules,    elementwise_rules,       index_rules,        matmul_rules,
       movement_rules,     normalization_rules,     packing_rules,      pooling_rules,
       quantization_rules, quantized_product_rules, random_rules,       recurrent_rules,
       reduction_rules,    reshape_rules,           resize_rules,       sampling_rules,
       selection_rules,    sequence_rules,          signal_rules,       softmax_rules,
       source_rules,       stateful_rules,          text_rules});
  if (node.schema == nullptr) return nullptr;
  const std::optional<Rule>& rule = rules[node.schema->number];
  return rule ? &*rule : nullptr;
}

bool are_typed(std::span<const Fact* const> inputs) {
  return std::ranges::all_of(
      inputs, [](const Fact* fact) { return fact == nullptr || fact->type != DType::undefined; });
}

bool apply_rule(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs,
                Ledger* ledger) {
  check_inputs(node);
  const Rule* rule = find_rule(node);
  if (rule == nullptr) throw Fault::unsupported("has no shape rule");
  check_kinds(*node.schema, inputs);
  const Schema& unfused = node.schema->unfused != nullptr ? *node.schema->unfused : *node.schema;
  const size_t own =
      unfused.is_variadic ? inputs.size() : std::min(inputs.size(), unfused.inputs.size());
  const NodeView view(node, inputs.first(own), outputs, ledger);
  std::ranges::fill(outputs, Fact{view.has_input(0) ? view.type(0) : DType::undefined});
  bool is_determined = true;
  try {
    rule->infer(view);
    for (size_t residual = own; residual < inputs.size(); ++residual)
      view.with_inputs(inputs).require_shape(residual, outputs[0].shape.value());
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

std::map<std::string, std::vector<const Node*>> unsupported_operators(const Model& model) {
  std::map<std::string, std::vector<const Node*>> missing;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.schema != nullptr) continue;
      const std::string domain = node.domain.empty() ? "ai.onnx" : escape(node.domain);
      // PyTorch's fallback has one operator for all of its own.
      const auto* inner =
          node.op == "ATen" ? std::get_if<std::string>(node.attributes.given("operator")) : nullptr;
      const std::string op = escape(node.op) + (inner != nullptr ? "::" + escape(*inner) : "");
      missing[format("{} (domain {}, version {})", op, domain, node.opset)].push_back(&node);
    }
  });
  return missing;
}

std::string help_for_unsupported(const Node& node) {
  if (node.domain != "com.microsoft.nchwc") return {};
  return detail_line(
      "help",
      "ONNX Runtime saved this file after optimizing it for one kind of CPU; use the "
      "original model, or save it with ORT_ENABLE_EXTENDED");
}

}  // namespace onnxrun
