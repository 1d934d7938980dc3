// Operators that choose elements by their values.

#include "graph/core/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void non_zero(const NodeView& node) {
  node.set_type(0, DType::int64);
  node.set_shape(0, {std::ssize(node.shape(0)), Dim::unknown()});
}

void compress(const NodeView& node) {
  node.require_type(1, [](DType type) { return type == DType::boolean; }, "type bool");
  node.require_rank(1, 1);
  if (!node.attributes().has("axis")) return node.set_shape(0, {Dim::unknown()});
  Dims result = node.shape(0);
  result[node.axis(0)] = Dim::unknown();
  node.set_shape(0, result);
}

void top_k(const NodeView& node) {
  node.set_type(1, DType::int64);
  const InputAxis at{0, node.axis(-1)};
  const Dim k = node.opset() < 10 ? node.attributes().required<int64_t>("k") : node.integer(1);
  const auto fault = [&] {
    return Fault(
        format("cannot take the top {} of axis {}, which is {}", k, at.axis, node.size(at)), {at});
  };
  node.require({Requirement::Kind::at_least, k, 0}, fault);
  node.require({Requirement::Kind::at_least, node.size(at), k}, fault);
  Dims result = node.shape(0);
  result[at.axis] = k;
  for (const size_t output : {0, 1}) node.set_shape(output, result);
}

void unique(const NodeView& node) {
  for (const size_t output : {1, 2, 3}) node.set_type(output, DType::int64);
  const bool has_axis = node.attributes().has("axis");
  Dims result = has_axis ? node.shape(0) : Dims{product(node.shape(0))};
  Dim& size = result[has_axis ? node.axis(0) : 0];
  node.set_shape(2, {size});
  size = Dim::unknown();
  node.set_shape(0, result);
  for (const size_t output : {1, 3}) node.set_shape(output, {size});
}

void non_max_suppression(const NodeView& node) {
  node.set_fact(0, {DType::int64, Dims{Dim::unknown(), 3}});
  for (const size_t i : {0, 1, 3, 4}) node.require_floating(i);
  node.require_integer(2);
  for (const size_t i : {0, 1}) node.require_rank(i, 3);
  node.require_size({0, 2}, 4, "the coordinates of a box");
  node.require_equal({0, 0}, {1, 0}, "the batch sizes of boxes and scores");
  node.require_equal({0, 1}, {1, 2}, "the numbers of boxes and of scores");
  for (const size_t i : {2, 3, 4}) {
    if (node.has_input(i)) node.require_single(i);
  }
}

}  // namespace

std::vector<Rule> selection_rules() {
  return {
      {"Compress", "input condition", compress},
      {"NonMaxSuppression", "boxes scores max_output? iou_threshold? score_threshold?",
       non_max_suppression},
      {"NonZero", "X", non_zero},
      {"TopK", "X", top_k},
      {"TopK", "X $K", top_k, 10},
      {"Unique", "X", unique},
  };
}

}  // namespace onnxrun
