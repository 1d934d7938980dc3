// Operators that normalise by a mean, a variance or a norm.
#include <algorithm>

#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

void require_one_per_channel(const NodeView& node, size_t count) {
  node.require_floating(0);
  for (size_t i = 1; i < count; ++i) {
    node.require_floating(i);
    node.require_rank(i, 1);
    if (node.rank(0) == 1) {
      node.require_size({i, 0}, 1, "a vector has one channel");
    } else {
      node.require_equal({0, 1}, {i, 0}, format("the channels of X and of {}", node.role(i)));
    }
  }
}

void batch_normalization(const NodeView& node) {
  for (size_t i = 1; i < 3; ++i) node.set_type(i, node.type(3));
  node.require_min_rank(0, 1);
  const BatchNormParameters parameters = batch_norm_parameters(node.node());
  if (parameters.is_per_activation) {
    for (size_t i = 0; i < node.input_count(); ++i) node.require_floating(i);
    for (size_t i = 1; i < node.input_count(); ++i)
      node.require_shape(i, {node.shape(0).begin() + 1, node.shape(0).end()});
  } else {
    require_one_per_channel(node, 5);
  }
  node.set_shape(0, node.shape(0));
  if (!parameters.is_training) return;
  for (size_t i = 1; i < 3; ++i) node.set_shape(i, node.shape(3));
}

void instance_normalization(const NodeView& node) {
  node.attributes().real("epsilon");
  node.require_min_rank(0, 3);
  node.require_same_type();
  require_one_per_channel(node, 3);
  node.set_shape(0, node.shape(0));
}

void layer_normalization(const NodeView& node) {
  const DType stash = node.attributes().element_type("stash_type");
  for (size_t i = 1; i < 3; ++i) node.set_type(i, stash);
  node.require_floating(0);
  node.require_same_type();
  for (size_t i = 1; i < node.input_count(); ++i) node.require_stretchable(i, node.shape(0));
  node.set_shape(0, node.shape(0));
  Dims statistics = node.shape(0);
  std::fill(statistics.begin() + static_cast<ptrdiff_t>(node.axis()), statistics.end(), 1);
  for (size_t i = 1; i < 3; ++i) node.set_shape(i, statistics);
}

void group_normalization(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  node.require_floating(0);
  node.require_same_type();
  node.require_min_rank(0, 2);
  const int64_t groups = node.attributes().positive("num_groups");
  node.divide({0, 1}, groups);
  for (const size_t i : {1, 2})
    node.require_shape(i, {node.attributes().flag("scales_by_group") ? groups : node.size({0, 1})});
}

void rms_normalization(const NodeView& node) {
  node.set_type(0, node.type(1));
  for (const size_t i : {0, 1}) node.require_floating(i);
  node.axis();
  node.require_stretchable(1, node.shape(0));
  node.set_shape(0, node.shape(0));
}

void mean_variance_normalization(const NodeView& node) {
  node.require_floating(0);
  if (!node.axes(SIZE_MAX, node.rank(0))) node.require_min_rank(0, 4);
  node.set_shape(0, node.shape(0));
}

void lp_normalization(const NodeView& node) {
  node.require_floating(0);
  if (const int64_t p = node.attributes().integer("p"); p != 1 && p != 2)
    throw Fault::malformed(format("has p {}, but that must be 1 or 2", p));
  node.axis();
  node.set_shape(0, node.shape(0));
}

void local_response_normalization(const NodeView& node) {
  node.require_floating(0);
  node.attributes().positive("size");
  node.require_min_rank(0, 2);
  node.set_shape(0, node.shape(0));
}

}  // namespace

BatchNormParameters batch_norm_parameters(const Node& node) {
  const Attributes& given = node.attributes;
  const auto* spatial = given.find<int64_t>("spatial");
  return {given.real("epsilon"),
          given.flag("training_mode") ||
              (given.flag("trains_if_it_gives_statistics") && node.outputs.size() > 1),
          spatial != nullptr && *spatial == 0};
}

std::vector<Rule> normalization_rules() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"LRN", local_response_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      {"onnxrun.ChannelNorm", [](const NodeView& node) { node.set_shape(0, node.shape(0)); }},
  };
}

}  // namespace onnxrun
