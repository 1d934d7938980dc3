// Operators on the boxes and regions of a detector.
#include <algorithm>

#include "shape/rules/families.h"

namespace onnxrun {
namespace {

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
  node.set_shape(0,
                 {node.size({1, 0}), node.size({0, 1}), node.attributes().positive("output_height"),
                  node.attributes().positive("output_width")});
}

void max_roi_pool(const NodeView& node) {
  require_regions(node, 5, "a batch index and the corners of a box");
  const auto& pooled = node.attributes().required<Shape>("pooled_shape");
  if (pooled.size() != 2 || std::ranges::min(pooled) < 1)
    throw Fault::malformed(format("has pooled_shape {}, but needs a height and a width", pooled));
  node.set_shape(0, {node.size({1, 0}), node.size({0, 1}), pooled[0], pooled[1]});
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

std::vector<Rule> detection_rules() {
  return {
      {"MaxRoiPool", max_roi_pool},
      {"NonMaxSuppression", non_max_suppression},
      {"RoiAlign", roi_align},
  };
}

}  // namespace onnxrun
