#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> reduction_schemas() {
  using enum Trait;
  const auto axes_as_input_since = [](int64_t opset) -> AttributeList {
    return {plain("axes").before(opset), flag("keepdims", true),
            flag("noop_with_empty_axes").since(opset)};
  };
  return {
      {"ArgMax",
       "data",
       {integer("axis", 0), flag("keepdims", true), flag("select_last_index").since(12)}},
      {"ArgMin",
       "data",
       {integer("axis", 0), flag("keepdims", true), flag("select_last_index").since(12)}},
      {"CumProd", "x $axis", {flag("exclusive"), flag("reverse")}},
      {"CumSum", "x $axis", {flag("exclusive"), flag("reverse")}},
      {"GlobalAveragePool", "X", {}, widens},
      {"GlobalMaxPool", "X"},
      {"LogCumSumExp", "X", {integer("axis", 0)}},
      {"ReduceL1", "data $axes?", axes_as_input_since(18)},
      {"ReduceL2", "data $axes?", axes_as_input_since(18)},
      {"ReduceLogSum", "data $axes?", axes_as_input_since(18)},
      {"ReduceLogSumExp", "data $axes?", axes_as_input_since(18)},
      {"ReduceMax", "data $axes?", axes_as_input_since(18)},
      {"ReduceMean", "data $axes?", axes_as_input_since(18), widens},
      {"ReduceMin", "data $axes?", axes_as_input_since(18)},
      {"ReduceProd", "data $axes?", axes_as_input_since(18)},
      {"ReduceSum", "data $axes?", axes_as_input_since(13)},
      {"ReduceSumSquare", "data $axes?", axes_as_input_since(18)},
  };
}

}  // namespace onnxrun::schemas
