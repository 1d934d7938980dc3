#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> reshape_schemas() {
  using enum Trait;
  return {
      {"Flatten", "input", {integer("axis", 1)}, stays_wide},
      {"Identity", "*input", {}, stays_wide},
      {"Reshape",
       "data $target?",
       {flag("allowzero").since(14), plain("shape").before(5)},
       stays_wide},
      {"Squeeze", "data $axes?", {plain("axes").before(13)}, stays_wide},
      {"Unsqueeze", "data $axes?", {plain("axes").before(13)}, stays_wide},
      {"onnxrun.Align", "B A", {"axis"}},
      // A copy into another layout, which the planner adds.
      {"onnxrun.Reorder", "*input"},
  };
}

}  // namespace onnxrun::schemas
