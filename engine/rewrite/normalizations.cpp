// Group, layer and RMS normalisation, as exporters spell them out.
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

void fuse_group_normalizations(Editor& editor) {
  const Pattern x = anything().where([](const Match& match, ValueId id) {
    return match.shape(id).size() >= 3 && match.shape(id)[1].is_number() && match.shape(id)[1] != 0;
  });
  const auto target_of = [](const Match& match, ValueId id) {
    const Node& reshape = match.producer(id);
    const auto& values = match.fact(reshape.input(reshape.inputs.size() - 1)).values;
    return reshape.inputs.size() == 2 && values
               ? match.ask(id, [](const NodeView& node) { return node.integers(1); })
               : Dims{};
  };
  const auto makes_groups = [&](const Match& match, ValueId id) {
    const Dims& data = match.shape(match[x]);
    const Dims& grouped = match.shape(id);
    return grouped.size() == 3 && grouped[0] == data[0] && grouped[1].is_number() &&
           grouped[1] != 0 && mod(data[1], grouped[1]) == 0;
  };
  const Pattern groups =
      op("Reshape", {x}).require(makes_groups, "does not cut the channels into equal groups");
  const Pattern norm = op("InstanceNormalization", {groups, any_constant(), any_constant()});
  const Pattern restored =
      op("Reshape", {norm})
          .require([&](const Match& match,
                       ValueId id) { return target_of(match, id) == match.shape(match[x]); },
                   "may not restore the shape");
  const auto values_of = [&](const Match& match, ValueId id) {
    return values_along(editor.weights(id), match.shape(match[x]), 1);
  };
  const auto is_per_channel = [&](const Match& match, ValueId id) {
    return values_of(match, id).has_value();
  };
  const Pattern scale = any_constant().where(is_per_channel);
  const Pattern shift = any_constant().where(is_per_channel);

  const auto replace = [&](const Match& match) {
    const Node& inner = *match.node(norm);
    const int64_t channels = match.shape(match[x])[1].number();
    const int64_t count = match.shape(match[groups])[1].number();
    const auto outer = [&](const Pattern& part, double absent) {
      return match[part] != no_value ? values_of(match, match[part]).value()
                                     : std::vector(channels, absent);
    };
    std::vector<double> scales = outer(scale, 1);
    std::vector<double> shifts = outer(shift, 0);
    for (int64_t c = 0; c < channels; ++c) {
      shifts[c] +=
          scales[c] * editor.weights(inner.input(2))->values<float>()[c * count / channels];
      scales[c] *= editor.weights(inner.input(1))->values<float>()[c * count / channels];
    }
    Node fused = successor_of(match.root(), inner, "GroupNormalization", {match[x]});
    fused.attributes.set("num_groups", count);
    for (const auto* values : {&scales, &shifts})
      set_constant(editor.model(), fused, fused.inputs.size(),
                   Tensor::of<float>({channels}, {values->begin(), values->end()}));
    return fused;
  };
  apply_fusions(editor, {{"GroupNormalization",
                          ((restored * scale) + shift) | (restored * scale) | restored, replace}});
}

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
