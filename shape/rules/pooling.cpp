// Operators that fold each window of each channel, and the one that undoes that.
#include <algorithm>

#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

void summing_pool(const NodeView& node) {
  node.require_floating(0);
  const Window window = pool_window(node);
  node.set_shape(0, windowed_shape(node, node.size({0, 1}), window));
}

void max_pool(const NodeView& node) {
  node.set_type(1, DType::int64);
  const Window window = pool_window(node);
  for (const size_t output : {0, 1}) {
    node.set_shape(output, windowed_shape(node, node.size({0, 1}), window));
  }
}

void max_unpool(const NodeView& node) {
  node.require_integer(1);
  node.require_shape(1, node.shape(0));
  const Window window = unpool_window(node);
  if (node.has_input(2)) node.require_shape(2, {std::ssize(node.shape(0))});
  const Dims result =
      node.has_input(2) ? node.integers(2) : windowed_shape(node, node.size({0, 1}), window);
  node.require_non_negative(result, "the result");
  node.set_shape(0, result);
}

void global_lp_pool(const NodeView& node) {
  node.require_floating(0);
  node.require_min_rank(0, 2);
  Dims result = node.shape(0);
  std::fill(result.begin() + 2, result.end(), 1);
  node.set_shape(0, result);
}

}  // namespace

std::vector<Rule> pooling_rules() {
  return {
      {"AveragePool", summing_pool}, {"GlobalLpPool", global_lp_pool}, {"LpPool", summing_pool},
      {"MaxPool", max_pool},         {"MaxUnpool", max_unpool},
  };
}

}  // namespace onnxrun
