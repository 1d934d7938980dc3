#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> detection_schemas() {
  return {
      {"MaxRoiPool", "X rois", {"pooled_shape", real("spatial_scale", 1)}},
      {"NonMaxSuppression",
       "boxes scores max_output? iou_threshold? score_threshold?",
       {flag("center_point_box")}},
      {"RoiAlign",
       "X rois batch_indices",
       {implied("coordinate_transformation_mode", "output_half_pixel").before(16),
        choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}).since(16),
        choice("mode", {"avg", "max"}), integer("output_height", 1), integer("output_width", 1),
        integer("sampling_ratio", 0), real("spatial_scale", 1)}},
  };
}

}  // namespace onnxrun::schemas
