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
  const bool is_reduced = node.attributes().choice("reduction", {"mean", "sum", "none"}) != "none";
  node.set_shape(0, is_reduced ? Dims{} : samples);
  if (node.node().is("SoftmaxCrossEntropyLoss")) node.set_shape(1, node.shape(0));
}

}  // namespace

std::pair<size_t, size_t> softmax_axes(const NodeView& node) {
  if (node.opset() < 13) return {node.axis(1), node.rank(0)};
  const size_t axis = node.axis(-1);
  return {axis, axis + 1};
}

std::vector<Rule> softmax_rules() {
  return {
      {"Hardmax", "input", softmax},
      {"LogSoftmax", "input", softmax},
      {"NegativeLogLikelihoodLoss", "input target weight?", loss},
      {"Softmax", "input", softmax},
      {"SoftmaxCrossEntropyLoss", "scores labels weights?", loss},
  };
}

}  // namespace onnxrun
