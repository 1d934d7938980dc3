#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> movement_schemas() {
  using enum Trait;
  return {
      {"CenterCropPad", "data $shape", {"axes"}, moves},
      {"Concat",
       "input...",
       {integer("axis", 1).before(4), plain("axis").since(4)},
       moves | stays_wide},
      {"DepthToSpace", "input", {"blocksize", choice("mode", {"DCR", "CRD"}).since(11)}, moves},
      {"Expand", "input $shape", {}, moves | stays_wide},
      {"Pad",
       "data $pads? value? $axes?",
       {choice("mode", {"constant", "reflect", "edge", "wrap"}), plain("paddings").before(2),
        plain("pads").since(2).before(11), plain("value").before(11)},
       moves | stays_wide},
      {"Slice",
       "data $starts? $ends? $axes? $steps?",
       {plain("axes").before(10), plain("ends").before(10), plain("starts").before(10)},
       moves | stays_wide},
      // A Slice that reads its starts and ends as it runs.
      {"onnxrun.MovingSlice", "data starts ends $axes? $steps?", {}, moves},
      {"SpaceToDepth", "input", {"blocksize", choice("mode", {"DCR", "CRD"}).since(28)}, moves},
      {"Split",
       "input $split?",
       {integer("axis", 0), plain("num_outputs").since(18), plain("split").before(13),
        implied("needs_equal_parts").before(18)},
       moves | stays_wide},
      {"Tile", "input $tiles $axis", {}, moves},
      since(6, {"Tile", "input $repeats", {}, moves}),
      {"Transpose", "data", {"perm"}, moves | stays_wide},
      {"Trilu", "input k?", {flag("upper", true)}, moves},
  };
}

}  // namespace onnxrun::schemas
