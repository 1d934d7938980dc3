// LayerNormalization and RMSNormalization, as exporters spell them out.
#include "engine/rewrite/fusion.h"
#include "engine/rewrite/passes.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

bool is_mean_of_rows(const Match& match, ValueId id) {
  const Node& mean = match.producer(id);
  const Dims& shape = match.shape(mean.input(0));
  const bool has_fixed_axes = mean.input(1) == no_value || match.constant(mean.input(1)) != nullptr;
  if (shape.empty() || !has_fixed_axes || !mean.attributes.flag("keepdims") ||
      !provably_at_least(shape.back(), 1))
    return false;
  std::vector<bool> last(shape.size());
  last.back() = true;
  return match.ask(id, reduced_axes) == last;
}

Pattern mean_of_rows(const Pattern& x) {
  return op("ReduceMean", {x})
      .require(is_mean_of_rows, "is not a mean over the last axis alone, which it keeps");
}

/// x / sqrt(mean(x^2) + epsilon)
Pattern over_root_mean_square(const Pattern& x, const Pattern& epsilon) {
  const Pattern root = op("Sqrt", {mean_of_rows(op("Pow", {x, 2.0}) | (x * x)) + epsilon});
  return (x / root) | (x * (op("Reciprocal", {root}) | (1.0 / root)));
}

}  // namespace

void fuse_normalizations(Editor& editor) {
  const Pattern x = anything();
  const Pattern epsilon = any_scalar();
  const auto row = [&] {
    return any_constant().where([&](const Match& match, ValueId id) {
      const Dims& data = match.shape(match[x]);
      return !data.empty() && match.shape(id) == Dims{data.back()};
    });
  };
  const Pattern scale = row();
  const Pattern shift = row();
  const auto replace_by = [&](std::string_view op) {
    return [&, op](const Match& match) {
      Node fused = successor_of(match.root(), op, {match[x], match[scale], match[shift]});
      if (match[scale] == no_value)
        fused.inputs[1] = editor.model().add_value("scale", Tensor::of<float>({}, {1}));
      fused.attributes.set("epsilon", static_cast<float>(match.scalar(match[epsilon]).value()));
      return fused;
    };
  };
  const Pattern layer = over_root_mean_square(x - mean_of_rows(x), epsilon);
  const Pattern rms = over_root_mean_square(x, epsilon);
  apply_fusions(editor,
                {
                    {"LayerNormalization", ((layer * scale) + shift) | (layer * scale) | layer,
                     replace_by("LayerNormalization")},
                    {"RMSNormalization", (rms * scale) | rms, replace_by("RMSNormalization")},
                });
}

}  // namespace onnxrun
