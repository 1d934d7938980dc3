// Nodes beside a product that become one of its own inputs or attributes: padding, and a bias.
#include <algorithm>

#include "engine/rewrite/fusion.h"
#include "engine/rewrite/passes.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

bool pads_with_zeros(const Match& match, ValueId id) {
  const Node& pad = match.producer(id);
  const auto* old_value = pad.attributes.find<float>("value");
  const bool is_zero = pad.input(2) != no_value ? match.scalar(pad.input(2)) == 0
                                                : old_value == nullptr || *old_value == 0;
  return is_zero && pad.attributes.text("mode") == "constant";
}

bool pads_image_by_constants(const Match& match, ValueId id) {
  const auto is_fixed = [&](ValueId input) {
    return input == no_value || match.constant(input) != nullptr;
  };
  if (!std::ranges::all_of(std::span(match.producer(id).inputs).subspan(1), is_fixed)) return false;
  for (size_t axis = 0; const auto& [begin, end] : match.ask(id, pad_axes)) {
    if (min(begin, end).number() < 0 || max(begin, end).number() > (axis++ < 2 ? 0 : INT32_MAX))
      return false;
  }
  return true;
}

bool has_stated_padding(const Match& match, ValueId conv) {
  return !match.producer(conv).attributes.required<std::string>("auto_pad").starts_with("SAME");
}

Fusion padding_fusion() {
  const Pattern x = anything();
  const Pattern pad =
      op("Pad", {x})
          .require(pads_with_zeros, "does not fill with zeros")
          .require(pads_image_by_constants, "does not add fixed amounts to the spatial axes alone");
  const Pattern conv =
      op("Conv", {pad, anything()}).require(has_stated_padding, "takes its padding from auto_pad");
  return {"padding", conv, [=](const Match& match) {
            const Window window =
                match.ask(match[conv], [](const NodeView& node) { return conv_window(node); });
            const std::vector<PadAxis> added = match.ask(match[pad], pad_axes);
            Shape pads(2 * window.size());
            for (size_t i = 0; i < window.size(); ++i) {
              pads[i] = (window[i].pad_begin + added[i + 2].begin).number();
              pads[window.size() + i] = (window[i].pad_end + added[i + 2].end).number();
            }
            Node fused = match.root();
            fused.inputs[0] = match[x];
            fused.attributes.set("pads", pads);
            fused.attributes.set("auto_pad", "NOTSET");
            fused.label = "Conv+Pad";
            return fused;
          }};
}

Fusion bias_fusion(Editor& editor) {
  const Pattern matmul = op("MatMul");
  const auto lacks_bias = [](const Match& match, ValueId id) {
    const Node& node = match.producer(id);
    const auto& weights = match.fact(node.input(1)).shape;
    return weights && weights->size() >= 2 &&
           node.input(node.schema->input_named("bias").value_or(2)) == no_value;
  };
  const Pattern product =
      (matmul | op("com.microsoft.MatMulNBits") | op("com.microsoft.MatMulIntegerToFloat"))
          .where(lacks_bias);
  const auto values_of = [=, &editor](const Match& match, ValueId id) {
    return values_along(editor.weights(id), match.shape(match[product]),
                        match.shape(match[product]).size() - 1);
  };
  const Pattern bias = any_constant().where(
      [=](const Match& match, ValueId id) { return values_of(match, id).has_value(); });
  return {"bias", product + bias, [=, &editor](const Match& match) {
            const std::vector<double> values = values_of(match, match[bias]).value();
            Node fused = *match.node(product);
            fused.label = fused.op + "+Add";
            if (match[matmul] != no_value) fused.set_operator("onnxrun.Linear");
            fused.outputs = match.root().outputs;
            set_constant(editor.model(), fused, fused.schema->input_named("bias").value(),
                         Tensor::of<float>({std::ssize(values)}, {values.begin(), values.end()}));
            return fused;
          }};
}

}  // namespace

void fuse_operands(Editor& editor) {
  apply_fusions(editor, {padding_fusion(), bias_fusion(editor)});
}

}  // namespace onnxrun
