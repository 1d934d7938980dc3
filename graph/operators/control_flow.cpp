#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> control_flow_schemas() {
  using enum Trait;
  const AttributeList scan = {"body",
                              plain("directions").before(9),
                              "num_scan_inputs",
                              plain("scan_input_axes").since(9),
                              plain("scan_input_directions").since(9),
                              plain("scan_output_axes").since(9),
                              plain("scan_output_directions").since(9),
                              implied("has_batch_axis").before(9)};
  return {
      {"If", "cond", {"else_branch", "then_branch"}, control_flow},
      {"Loop", "trips? cond? *initial?...", {"body"}, control_flow},
      since(8, {"Scan", "sequence_lens? input...", scan, control_flow}),
      since(9, {"Scan", "input...", scan, control_flow}),
      {"SequenceMap", "@sequence *input?...", {"body"}, control_flow},
  };
}

}  // namespace onnxrun::schemas
