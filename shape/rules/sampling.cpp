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

void require_regions(const NodeView& node, int64_t columns, std::string_view why) {
  for (const size_t i : {0, 1}) node.require_floating(i);
  node.require_rank(0, 4);
  node.require_rank(1, 2);
  node.require_size({1, 1}, columns, why);
}

void roi_align(const NodeView& node) {
  require_regions(node, 4, "the corners of a box");
  node.require_integer(2);
  node.require_shape(2, {node.size({1, 0})});
  node.set_shape(
      0, {node.size({1, 0}), node.size({0, 1}), node.attributes().positive("output_height", 1),
          node.attributes().positive("output_width", 1)});
}

void max_roi_pool(const NodeView& node) {
  require_regions(node, 5, "a batch index and the corners of a box");
  const auto& pooled = node.attributes().required<Shape>("pooled_shape");
  if (pooled.size() != 2 || std::ranges::min(pooled) < 1)
    throw Fault::malformed(format("has pooled_shape {}, but needs a height and a width", pooled));
  node.set_shape(0, {node.size({1, 0}), node.size({0, 1}), pooled[0], pooled[1]});
}

}  // namespace

std::vector<Rule> sampling_rules() {
  return {
      {"AffineGrid", "theta $size", affine_grid},
      {"GridSample", "X grid", grid_sample},
      {"MaxRoiPool", "X rois", max_roi_pool},
      {"RoiAlign", "X rois batch_indices", roi_align},
  };
}

}  // namespace onnxrun
