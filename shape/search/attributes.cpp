// Attributes that tracing has frozen a size into. They cannot be computed, so the node gets a form
// that does without them.
#include <algorithm>

#include "graph/core/rounding.h"
#include "shape/rules/parameters.h"
#include "shape/search/edit.h"

namespace onnxrun {
namespace {

/// The node as it is written, and as `rewritten`.
std::vector<Edit> with_rewrite(const Node& node, std::string_view attribute, Node rewritten,
                               std::string words, const Dims& sizes, const Trace& trace) {
  return {{},
          {.kind = Edit::Kind::rewrite,
           .entries = sizes,
           .cost = 1,
           .reason = trace.blame(sizes),
           .rewritten = std::move(rewritten),
           .written = format("{} {}", attribute, node.attributes.required<Shape>(attribute)),
           .words = std::move(words)}};
}

/// What `window_of` gave in the traced run.
Window traced_window(const Node& node, const Surroundings& around,
                     Window (*window_of)(const NodeView&)) {
  std::vector<const Fact*> inputs = around.facts.inputs_of(node);
  const Fact data{inputs[0]->type, around.trace.at(inputs[0]->shape.value())};
  inputs[0] = &data;
  return window_of(NodeView(node, inputs));
}

std::vector<Edit> global_pool(const Node& node, const Dims& sizes, const Surroundings& around) {
  for (size_t i = 0; const WindowAxis& axis : traced_window(node, around, pool_window)) {
    if (axis.kernel != around.trace.at(sizes[i++]) || axis.span() != axis.kernel ||
        axis.pad_begin != 0 || axis.pad_end != 0)
      return {};
  }
  Node global = node;
  global.attributes = {};
  global.set_operator("Global" + node.op, node.opset);
  return with_rewrite(node, "kernel_shape", global, "a " + global.op, sizes, around.trace);
}

std::vector<Edit> padded_conv_transpose(const Node& node, const Dims& sizes,
                                        const Surroundings& around) {
  Shape pads(2 * sizes.size());
  Shape extra;
  for (size_t i = 0; const WindowAxis& axis : traced_window(node, around, conv_transpose_window)) {
    const Shape ends = known({axis.pad_begin, axis.pad_end});
    pads[i] = ends[0];
    pads[sizes.size() + i++] = std::max<int64_t>(ends[1], 0);
    if (extra.emplace_back(std::max<int64_t>(-ends[1], 0)) >= axis.stride) return {};
  }
  Node padded = node;
  padded.attributes.erase("output_shape");
  padded.attributes.erase("auto_pad");
  padded.attributes.set("pads", pads);
  padded.attributes.set("output_padding", extra);
  return with_rewrite(node, "output_shape", padded,
                      format("pads {} with output_padding {}", pads, extra), sizes, around.trace);
}

std::vector<Edit> even_split(const Node& node, const Surroundings& around) {
  const auto& parts = node.attributes.required<Shape>("split");
  const std::vector<const Fact*> inputs = around.facts.inputs_of(node);
  const NodeView view(node, inputs);
  const Dim& total = view.size({0, view.axis()});
  if (!equal_share(to_dims(parts), total, around)) return {};
  Node even = node;
  even.attributes.erase("split");
  return with_rewrite(node, "split", even, "equal parts", {total}, around.trace);
}

}  // namespace

std::vector<Edit> attribute_edits(const Node& node, const Surroundings& around) {
  if (node.is("Split") && node.attributes.has("split")) return even_split(node, around);
  const Dims data = around.facts[node.input(0)].shape.value_or(Dims{});
  if (data.size() < 3) return {};
  const Dims sizes(data.begin() + 2, data.end());
  if (are_numbers(sizes) || !are_numbers(around.trace.at(sizes))) return {};
  if (has_large_kernel(node)) return global_pool(node, sizes, around);
  return has_output_shape(node) ? padded_conv_transpose(node, sizes, around) : std::vector<Edit>{};
}

bool has_large_kernel(const Node& node) {
  const auto* kernel = std::get_if<Shape>(node.attributes.given("kernel_shape"));
  if (kernel == nullptr || node.outputs.size() > 1 ||
      !(node.is("AveragePool") || node.is("MaxPool")))
    return false;
  // The last of a network's halving pools may cover its map by chance.
  return std::ranges::any_of(*kernel,
                             [&](int64_t size) { return size > (node.is("MaxPool") ? 3 : 2); });
}

bool has_output_shape(const Node& node) {
  return node.is("ConvTranspose") && node.attributes.has("output_shape");
}

Shape sizes_behind_output_shape(const NodeView& node, size_t axis) {
  const WindowAxis along = conv_transpose_window(node)[axis - 2];
  const Shape given = known({along.output, along.span()});
  Shape sizes = {divide_up(given[0], along.stride)};
  const auto* padding = node.attributes().find<std::string>("auto_pad");
  const bool may_be_valid = (padding == nullptr || !padding->starts_with("SAME")) &&
                            given[0] >= given[1] && (given[0] - given[1]) % along.stride == 0;
  if (may_be_valid) sizes.push_back(((given[0] - given[1]) / along.stride) + 1);
  return sizes;
}

}  // namespace onnxrun
