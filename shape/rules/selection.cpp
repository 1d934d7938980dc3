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
  result[node.axis()] = Dim::unknown();
  node.set_shape(0, result);
}

void top_k(const NodeView& node) {
  node.set_type(1, DType::int64);
  const InputAxis at{0, node.axis()};
  const Dim k = node.has_input(1) ? node.integer(1) : node.attributes().integer("k");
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
  Dim& size = result[has_axis ? node.axis() : 0];
  node.set_shape(2, {size});
  size = Dim::unknown();
  node.set_shape(0, result);
  for (const size_t output : {1, 3}) node.set_shape(output, {size});
}

}  // namespace

std::vector<Rule> selection_rules() {
  return {
      {"Compress", compress},
      {"NonZero", non_zero},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace onnxrun
