// Nodes in the form of another opset, as editing the model's number or merging models leaves them.
#include <algorithm>

#include "graph/core/types.h"
#include "shape/conform/menders.h"

namespace onnxrun {
namespace {

/// Whether the attribute only says what its operator does anyway.
bool is_idle(const Node& node, const AttributeSchema& attribute) {
  // Broadcasting and inference have become the rule.
  if (attribute.name == "broadcast") return !node.attributes.has("axis");
  if (attribute.name == "is_test") return node.attributes.flag("is_test");
  if (!attribute.fallback) return false;
  Attributes usual;
  Attributes own;
  usual.set(attribute.name, *attribute.fallback);
  own.set(attribute.name, *node.attributes.given(attribute.name));
  return own.are_same_as(usual, {});
}

std::optional<size_t> input_in_place_of(const Node& node, std::string_view attribute) {
  if (node.is("Reshape") || node.is("TopK")) return 1;
  return node.schema->input_named(attribute);
}

std::optional<ValueId> as_constant(Mending& mending, const Attributes::Entry& value) {
  const Node& node = mending.node;
  if (const auto* list = std::get_if<Shape>(&value)) return mending.integers(*list);
  if (const auto* list = std::get_if<std::vector<float>>(&value))
    return mending.add(Tensor::of({std::ssize(*list)}, *list));
  if (const auto* integer = std::get_if<int64_t>(&value))
    return mending.add(Tensor::of<int64_t>(node.is("TopK") ? Shape{1} : Shape{}, {*integer}));
  const auto* real = std::get_if<float>(&value);
  const DType type = node.is("Dropout") ? DType::float32 : mending.type(0);
  if (real == nullptr || !is_arithmetic(type)) return std::nullopt;
  // An integer Clip's missing limit is the largest float, which must not wrap around.
  return is_floating(type) || std::abs(*real) < 0x1p31F ? mending.scalar(*real, type) : no_value;
}

void mend_attribute(Mending& mending, const AttributeSchema& attribute) {
  Node& node = mending.node;
  const bool is_old = node.opset >= attribute.end_opset;
  const auto report = [&](std::string remedy) {
    mending
        .report(format("takes the attribute {} only {}, but the model has opset {}",
                       quote(attribute.name),
                       is_old ? format("before opset {}", attribute.end_opset)
                              : format("from opset {} on", attribute.first_opset),
                       node.opset),
                std::move(remedy))
        .stops_every_run = true;
  };
  const auto input = is_old ? input_in_place_of(node, attribute.name) : std::nullopt;
  if (!input && is_idle(node, attribute)) {
    report("the attribute is dropped, since it changes nothing");
    return node.attributes.erase(attribute.name);
  }
  if (!is_old) return;  // It takes a later opset.
  const auto constant = input && node.input(*input) == no_value
                            ? as_constant(mending, *node.attributes.given(attribute.name))
                            : std::nullopt;
  if (!constant) return report({});
  report("the attribute becomes an input");
  mending.set_input(*input, *constant);
  node.attributes.erase(attribute.name);
}

void mend_attributes(Mending& mending) {
  const Node& node = mending.node;
  const std::vector<AttributeSchema>& all = node.schema->attributes;
  for (const AttributeSchema& attribute : all) {
    const auto is_allowed = [&](const AttributeSchema& each) {
      return each.name == attribute.name && !each.is_implied && each.holds_in(node.opset);
    };
    if (!attribute.is_implied && node.attributes.has(attribute.name) &&
        std::ranges::none_of(all, is_allowed))
      mend_attribute(mending, attribute);
  }
  if (!node.attributes.has("consumed_inputs")) return;
  mending.report("has the attribute 'consumed_inputs' of the first opsets",
                 "the attribute is dropped");
  mending.node.attributes.erase("consumed_inputs");
}

void replace_retired_operator(Mending& mending) {
  Node& node = mending.node;
  const auto report = [&](int64_t end, std::string_view successor) {
    mending.report(format("was retired in opset {}, and the model has {}", end, node.opset),
                   format("it becomes a {}", successor));
  };
  if (node.is("Scatter") && node.opset >= 11) {
    report(11, "ScatterElements");
    node.set_operator("ScatterElements", node.opset);
  }
  if (node.is("Upsample") && node.opset >= 10 && node.inputs.size() == 2) {
    report(10, "Resize");
    node.opset == 10 ? node.set_operator("Resize", 10) : void(update_resize(mending));
  }
  if (node.is("GroupNormalization") && node.opset >= 18 && node.opset < 21)
    mending.report("has the form that opset 21 replaced, which ONNX's checker refuses");
}

void complete_resize(Mending& mending) {
  const Node& node = mending.node;
  if (!node.is("Resize") || node.opset < 11) return;
  if (node.inputs.size() == 2 && update_resize(mending))
    mending.report("has its scales where opset 11 and later have roi",
                   "they move, and it names its old coordinates");
  for (const size_t i : {1, 2}) {
    if (node.opset >= 13 || i >= node.inputs.size() || node.input(i) != no_value) continue;
    mending.report(format("leaves {} out, which needs opset 13", node.schema->input(i).name),
                   "it gets an empty tensor");
    mending.set_input(i, mending.add(Tensor(DType::float32, {0})));
  }
}

void rename_mode(Mending& mending) {
  Node& node = mending.node;
  if (!(node.is("GridSample") || node.is("Resize")) || !node.attributes.has("mode")) return;
  const std::string mode(node.attributes.text("mode"));
  const std::string plain = mode.starts_with("bi") ? mode.substr(2) : mode;
  const bool is_planar = node.is("GridSample") && node.opset < 20;
  const std::string wanted = is_planar && plain != "nearest" ? "bi" + plain : plain;
  if (mode == wanted) return;
  mending.report(
      format("has the mode {}, which opset {} calls {}", quote(mode), node.opset, quote(wanted)),
      "the mode is renamed");
  node.attributes.set("mode", wanted);
}

void count_parts_of_split(Mending& mending) {
  Node& node = mending.node;
  if (!node.is("Split") || node.opset < 18 || node.input(1) != no_value ||
      node.attributes.has("num_outputs") || node.attributes.has("split"))
    return;
  mending.report("has neither sizes nor num_outputs, and needs one of them from opset 18 on",
                 format("num_outputs becomes {}", node.outputs.size()));
  node.attributes.set("num_outputs", std::ssize(node.outputs));
}

}  // namespace

bool update_resize(Mending& mending) {
  Node& node = mending.node;
  const auto scales = mending.fact(1).values;
  const auto enlarges = [](const Element& scale) { return scale.real >= 1; };
  const bool may_shrink =
      !node.is("Upsample") && !(scales && std::ranges::all_of(*scales, enlarges));
  // Opset 10 rounds down, unless it shrinks.
  const bool has_old_rounding =
      node.attributes.text("mode") == "nearest" && !node.attributes.has("nearest_mode");
  if (has_old_rounding && may_shrink) return false;
  if (has_old_rounding) node.attributes.set("nearest_mode", "floor");
  if (!node.attributes.has("coordinate_transformation_mode"))
    node.attributes.set("coordinate_transformation_mode", "asymmetric");
  node.set_operator("Resize", std::max<int64_t>(node.opset, 11));
  node.inputs.insert(node.inputs.begin() + 1, mending.add(Tensor(DType::float32, {0})));
  return true;
}

void update_form(Mending& mending) {
  if (!mending.node.domain.empty() || mending.node.schema == nullptr) return;
  mend_attributes(mending);
  replace_retired_operator(mending);
  complete_resize(mending);
  rename_mode(mending);
  count_parts_of_split(mending);
}

}  // namespace onnxrun
