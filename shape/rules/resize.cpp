#include <cmath>
#include <numeric>

#include "shape/facts/arithmetic.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

/// Exporters pass empty tensors for the inputs that they do not use.
bool is_given(const NodeView& node, size_t i) {
  return node.has_input(i) && known({product(node.shape(i))})[0] != 0;
}

void require_one_per_axis(std::string_view what, size_t found, size_t axes) {
  if (found != axes) throw Fault(format("has {} {} for {} axes", found, what, axes));
}

std::vector<ResizeAxis> from_scales(const NodeView& node, const Dims& inputs, size_t scales_input) {
  node.require_floating(scales_input);
  std::vector<double> scales;
  if (const auto* attribute = node.attributes().find<std::vector<float>>("scales")) {
    scales.assign(attribute->begin(), attribute->end());
  } else if (node.input(scales_input).has_known_values()) {
    scales = node.reals(scales_input);
  } else {
    std::vector<ResizeAxis> unknown(inputs.size());
    for (ResizeAxis& axis : unknown) axis.output = Dim::unknown();
    return unknown;
  }
  require_one_per_axis("scales", scales.size(), inputs.size());
  std::vector<ResizeAxis> axes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto scale = static_cast<float>(scales[i]);
    if (!(scale > 0)) throw Fault(format("cannot scale by {}", scale));
    axes.push_back({scaled_size(inputs[i], scale), scale});
  }
  return axes;
}

std::vector<ResizeAxis> keeping_aspect(const Dims& inputs, const Dims& sizes, bool not_larger) {
  std::vector<ResizeAxis> axes(inputs.size());
  if (!are_numbers(inputs) || !are_numbers(sizes)) {
    for (ResizeAxis& axis : axes) axis.output = Dim::unknown();
    return axes;
  }
  const auto real = [](const Dim& size) { return static_cast<float>(size.number()); };
  float scale = not_larger ? INFINITY : 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const float ratio = inputs[i] == 0 ? 1 : real(sizes[i]) / real(inputs[i]);
    scale = not_larger ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    axes[i] = {std::llround(scale * real(inputs[i])), scale};
  return axes;
}

std::vector<ResizeAxis> from_sizes(const NodeView& node, const Dims& inputs) {
  const Dims sizes = node.integers(3);
  require_one_per_axis("sizes", sizes.size(), inputs.size());
  std::vector<ResizeAxis> axes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto fault = [&] { return Fault(format("cannot resize {} to {}", inputs, sizes)); };
    node.require({at_least, sizes[i], 0}, fault);
    node.require({at_least, inputs[i], min(sizes[i], 1)}, fault);
    axes.push_back({sizes[i]});
  }
  const std::string_view policy = node.attributes().text("keep_aspect_ratio_policy");
  if (policy == "stretch") return axes;
  return keeping_aspect(inputs, sizes, policy == "not_larger");
}

void resize(const NodeView& node) {
  Dims result;
  for (const ResizeAxis& axis : resize_axes(node)) result.push_back(axis.output);
  node.set_shape(0, result);
}

}  // namespace

std::vector<ResizeAxis> resize_axes(const NodeView& node) {
  std::vector<size_t> listed(node.rank(0));
  std::iota(listed.begin(), listed.end(), 0);
  listed = node.axes(SIZE_MAX, node.rank(0)).value_or(listed);
  Dims inputs;
  for (const size_t axis : listed) inputs.push_back(node.size({0, axis}));

  std::vector<ResizeAxis> found;
  if (!node.node().schema->input_named("sizes")) {
    found = from_scales(node, inputs, 1);
  } else if (is_given(node, 2) == is_given(node, 3)) {
    throw Fault::malformed("needs either scales or sizes, and not both");
  } else {
    found = is_given(node, 2) ? from_scales(node, inputs, 2) : from_sizes(node, inputs);
  }

  std::vector<ResizeAxis> axes;
  for (const Dim& size : node.shape(0)) axes.push_back({size, 1.0F});
  for (size_t i = 0; i < listed.size(); ++i) axes[listed[i]] = {found[i].output, found[i].scale, i};
  return axes;
}

std::vector<Rule> resize_rules() {
  return {
      {"Resize", resize},
      {"Upsample", resize},
  };
}

}  // namespace onnxrun
