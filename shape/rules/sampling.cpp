// Operators that read an image at coordinates that are data.
#include <algorithm>

#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void grid_sample(const NodeView& node) {
  node.require_floating(1);
  node.require_min_rank(0, 3);
  node.require_rank(1, node.rank(0));
  const size_t last = node.rank(0) - 1;
  node.require_size({1, last}, std::ssize(node.shape(0)) - 2,
                    "a coordinate for each spatial axis of X");
  Dims result(node.shape(1).begin(), node.shape(1).end() - 1);
  result[0] = node.require_equal({0, 0}, {1, 0}, "the batch sizes of X and of the grid");
  result.insert(result.begin() + 1, node.size({0, 1}));
  node.set_shape(0, result);
}

void affine_grid(const NodeView& node) {
  node.require_floating(0);
  Dims result = node.integers(1);
  if (result.size() != 4 && result.size() != 5)
    throw Fault(format("needs 4 or 5 entries in size, but has {}", result));
  node.require_non_negative(result, "size");
  const int64_t axes = std::ssize(result) - 2;
  node.require_shape(0, {result[0], axes, axes + 1});
  result.erase(result.begin() + 1);
  result.emplace_back(axes);
  node.set_shape(0, result);
}

void deform_conv(const NodeView& node) {
  node.require_floating(0);
  node.require_same_type();
  const Dims result = conv_shape(node, 1, 3);
  const int64_t groups = node.attributes().positive("offset_group");
  node.divide({0, 1}, groups);
  Dims per_tap = result;
  per_tap[1] = product(node.shape(1), 2) * groups;
  node.require_shape(4, per_tap);
  per_tap[1] = per_tap[1] * (std::ssize(result) - 2);
  node.require_shape(2, per_tap);
  node.set_shape(0, result);
}

}  // namespace

std::vector<Rule> sampling_rules() {
  return {
      {"AffineGrid", affine_grid},
      {"GridSample", grid_sample},
      {"DeformConv", deform_conv},
  };
}

}  // namespace onnxrun
