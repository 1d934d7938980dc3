#include "graph/operators/schema.h"

#include <algorithm>
#include <deque>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/operators/families.h"

namespace onnxrun {
namespace {

bool strip(std::string_view& word, std::string_view suffix) {
  const bool found = word.ends_with(suffix);
  if (found) word.remove_suffix(suffix.size());
  return found;
}

/// Tools may keep notes under "__", and the first opsets had a hint for reusing memory.
bool is_without_meaning(std::string_view attribute) {
  return attribute.starts_with("__") || attribute == "consumed_inputs";
}

std::pair<std::string_view, int64_t> key_of(const Schema& schema) {
  return {schema.name, schema.first_opset};
}

Schema fused_form(const Schema& unfused) {
  Schema fused = unfused;
  fused.name =
      format("{}.Fused{}", internal_domain, unfused.name.substr(unfused.name.rfind('.') + 1));
  fused.inputs.push_back({.name = "residual", .is_optional = true});
  fused.is_variadic = true;
  fused.attributes.emplace_back("epilogue");
  fused.unfused = &unfused;
  return fused;
}

struct Registry {
  Registry();

  std::vector<Schema> all;
  std::deque<Schema> fused;
};

Registry::Registry() {
  using namespace schemas;
  for (const auto& family : {algebra_schemas,
                             attention_schemas,
                             blocks_schemas,
                             cast_schemas,
                             classical_schemas,
                             compound_schemas,
                             contrib_attention_schemas,
                             control_flow_schemas,
                             convolution_schemas,
                             detection_schemas,
                             elementwise_schemas,
                             index_schemas,
                             matmul_schemas,
                             movement_schemas,
                             normalization_schemas,
                             packing_schemas,
                             pooling_schemas,
                             quantization_schemas,
                             quantized_product_schemas,
                             random_schemas,
                             recurrent_schemas,
                             reduction_schemas,
                             reshape_schemas,
                             resize_schemas,
                             sampling_schemas,
                             selection_schemas,
                             sequence_schemas,
                             signal_schemas,
                             softmax_schemas,
                             source_schemas,
                             stateful_schemas,
                             text_schemas}) {
    std::ranges::move(family(), std::back_inserter(all));
  }
  std::ranges::sort(all, {}, key_of);
  for (size_t i = 1; i < all.size(); ++i)
    all[i].number = all[i].name == all[i - 1].name ? all[i - 1].number : i;
  for (Schema& schema : all) {
    if (schema.has(Trait::takes_activations))
      schema.fused = &fused.emplace_back(fused_form(schema));
  }
}

}  // namespace

AttributeSchema AttributeSchema::since(int64_t opset) && {
  first_opset = opset;
  return std::move(*this);
}

AttributeSchema AttributeSchema::before(int64_t opset) && {
  end_opset = opset;
  return std::move(*this);
}

Schema::Schema(std::string_view qualified_op, std::string_view signature,
               std::vector<AttributeSchema> declared, Trait marks)
    : name(qualified_op), attributes(std::move(declared)), traits(marks) {
  while (!signature.empty()) {
    std::string_view word = signature.substr(0, signature.find(' '));
    signature.remove_prefix(std::min(word.size() + 1, signature.size()));
    is_variadic = strip(word, "...");
    InputSchema& added = inputs.emplace_back();
    added.is_optional = strip(word, "?");
    added.decides_sizes = word.starts_with('$');
    if (word.starts_with('@')) added.takes = InputSchema::Takes::sequence;
    if (word.starts_with('%')) added.takes = InputSchema::Takes::map;
    if (word.starts_with('*')) added.takes = InputSchema::Takes::anything;
    added.name = word.substr(word.find_first_not_of("$@%*"));
  }
}

const InputSchema& Schema::input(size_t index) const {
  static constexpr InputSchema surplus{"operand", true};
  if (index < inputs.size()) return inputs[index];
  return is_variadic ? inputs.back() : surplus;
}

std::optional<size_t> Schema::input_named(std::string_view input_name) const {
  const auto found = std::ranges::find(inputs, input_name, &InputSchema::name);
  return found != inputs.end() ? std::optional<size_t>(found - inputs.begin()) : std::nullopt;
}

const AttributeSchema* Schema::attribute(std::string_view attribute_name, int64_t opset) const {
  const AttributeSchema* later = nullptr;
  for (const AttributeSchema& each : attributes) {
    if (each.name != attribute_name) continue;
    if (each.holds_in(opset)) return &each;
    if (opset < each.first_opset) later = &each;
  }
  return later;
}

bool Schema::has_in_some_opset(std::string_view attribute_name) const {
  return std::ranges::any_of(attributes, [&](const AttributeSchema& each) {
    return each.name == attribute_name && !each.is_implied;
  });
}

void Schema::check_attribute(std::string_view attribute_name, int64_t opset) const {
  if (has(Trait::any_attribute) || is_without_meaning(attribute_name)) return;
  const AttributeSchema* of_other_opset = nullptr;
  std::vector<std::string> allowed;
  for (const AttributeSchema& each : attributes) {
    if (each.is_implied) continue;
    if (each.name == attribute_name && each.holds_in(opset)) return;
    if (each.name == attribute_name) of_other_opset = &each;
    if (each.holds_in(opset)) allowed.emplace_back(each.name);
  }
  // Both ONNX and ONNX Runtime add attributes to old versions, so the file may well be right.
  if (of_other_opset == nullptr)
    throw Fault::unsupported(format("takes no attribute {}; {}", quote(attribute_name),
                                    suggest(attribute_name, allowed)));
  throw Fault::malformed(format(
      "takes the attribute {} only {}, but the model has opset {}; a model's opset changes by "
      "exporting it again, not by editing the number, but `onnxrun repair` may mend it",
      quote(attribute_name),
      opset < of_other_opset->first_opset ? format("from opset {} on", of_other_opset->first_opset)
                                          : format("before opset {}", of_other_opset->end_opset),
      opset));
}

std::span<const Schema> all_schemas() {
  // Never destroyed: a Session in a static variable may outlive everything else here.
  static const auto* const registry = new Registry;
  return registry->all;
}

const Schema* find_schema(std::string_view qualified_op, int64_t opset) {
  const std::span all = all_schemas();
  const auto after = std::ranges::upper_bound(all, std::pair(qualified_op, opset), {}, key_of);
  return after != all.begin() && after[-1].name == qualified_op ? &after[-1] : nullptr;
}

}  // namespace onnxrun
