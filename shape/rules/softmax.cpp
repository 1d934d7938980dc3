// Softmax, its relatives, and the losses that follow it.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

void softmax(const NodeView& node) {
  node.require_floating(0);
  softmax_axes(node);
  node.set_shape(0, node.shape(0));
}

void loss(const NodeView& node) {
  node.require_floating(0);
  node.require_integer(1);
  node.require_type_of(2, 0);
  node.require_min_rank(0, 2);
  Dims samples = node.shape(0);
  samples.erase(samples.begin() + 1);
  node.require_shape(1, samples);
  node.require_shape(2, {node.size({0, 1})});
  const bool is_reduced = node.attributes().text("reduction") != "none";
  node.set_shape(0, is_reduced ? Dims{} : samples);
  if (node.node().is("SoftmaxCrossEntropyLoss")) node.set_shape(1, node.shape(0));
}

}  // namespace

std::pair<size_t, size_t> softmax_axes(const NodeView& node) {
  const size_t axis = node.axis();
  return {axis, node.attributes().flag("includes_later_axes") ? node.rank(0) : axis + 1};
}

std::vector<Rule> softmax_rules() {
  return {
      {"Hardmax", softmax}, {"LogSoftmax", softmax},           {"NegativeLogLikelihoodLoss", loss},
      {"Softmax", softmax}, {"SoftmaxCrossEntropyLoss", loss},
  };
}

}  // namespace onnxrun
