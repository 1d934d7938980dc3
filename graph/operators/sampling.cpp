#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> sampling_schemas() {
  return {
      {"AffineGrid", "theta $size", {flag("align_corners")}},
      {"GridSample",
       "X grid",
       {flag("align_corners"),
        choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
        choice("padding_mode", {"zeros", "border", "reflection"})}},
      {"DeformConv",
       "X W offset B? mask?",
       {"dilations", integer("group", 1), "kernel_shape", integer("offset_group", 1), "pads",
        "strides"}},
  };
}

}  // namespace onnxrun::schemas
