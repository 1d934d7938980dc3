#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> blocks_schemas() {
  using enum Trait;
  return {
      {"com.microsoft.GatherBlockQuantized",
       "data indices scales zero_points?",
       {integer("bits", 4), integer("block_size", 128), integer("gather_axis", 0),
        integer("quantize_axis", 1)}},
      {"com.microsoft.MatMulNBits",
       "A B scales zero_points? g_idx? bias?",
       {"K", "N", integer("accuracy_level", 0), integer("bits", 4), "block_size"},
       widens | takes_activations | takes_residuals},
  };
}

}  // namespace onnxrun::schemas
