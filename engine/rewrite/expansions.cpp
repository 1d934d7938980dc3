// A pointwise convolution whose large result only a depthwise one reads, as in mobile networks.
#include <algorithm>

#include "engine/rewrite/fusion.h"
#include "engine/rewrite/passes.h"
#include "kernels/native/window_iterator.h"

namespace onnxrun {
namespace {

/// A tensor with fewer elements in each image stays in the cache anyway.
constexpr double least_elements = 1 << 18;
/// With more weights, fetching them anew for each band would cost more than it saves.
constexpr int64_t most_weights = 1 << 14;

Convolution convolution_of(const Match& match, ValueId id) {
  return match.ask(id, [](const NodeView& node) { return conv_parameters(node); });
}

bool is_depthwise(const Match& match, ValueId id) {
  const auto [window, groups, in_channels, out_channels] = convolution_of(match, id);
  // The bands would overlap too much if the taps were far apart.
  return window[0].dilation <= 2 && in_channels == groups && out_channels == groups &&
         tap_count(window) <= most_masked_taps;
}

bool is_large_expansion(const Match& match, ValueId id) {
  const Node& node = match.producer(id);
  const Convolution convolution = convolution_of(match, id);
  const int64_t weights = match.constant(node.input(1))->size();
  double elements = 1;
  for (const Dim& size : std::span(match.shape(id)).subspan(1))
    elements *= static_cast<double>(size.bounds().high);
  const bool has_residual = std::ranges::any_of(
      post_ops(node), [](const PostOp& post_op) { return post_op.residual.has_value(); });
  // The fused node's rule does not look at it.
  const bool has_sound_bias = node.input(2) == no_value ||
                              match.fact(node.input(2)).shape == Dims{convolution.out_channels};
  return convolution.groups == 1 && is_pointwise(convolution.window) && !has_residual &&
         has_sound_bias && convolution.window.size() <= 3 && elements >= least_elements &&
         weights > 0 && weights <= most_weights;
}

Pattern convolution(const Pattern& x) {
  return op("onnxrun.FusedConv", {x, any_constant()}) | op("Conv", {x, any_constant()});
}

}  // namespace

void fuse_expansions(Editor& editor) {
  const Pattern wide = convolution(anything()).where(is_large_expansion);
  const auto replace = [&](const Match& match) {
    const Node& first = *match.node(wide);
    const Node& last = match.root();
    Node fused = successor_of(
        last, last, "onnxrun.ExpandedConv",
        {first.input(0), last.input(1), last.input(2), first.input(1), first.input(2)});
    fused.attributes.set("expansion_epilogue",
                         std::vector(post_ops(first).begin(), post_ops(first).end()));
    for (const auto& [function, residual] : post_ops(last))
      fused.add_post_op(function, residual ? last.input(*residual) : no_value);
    fused.label = label_of(first) + "+" + label_of(last);
    return fused;
  };
  apply_fusions(editor,
                {{"pointwise + depthwise", convolution(wide).where(is_depthwise), replace}});
}

}  // namespace onnxrun
