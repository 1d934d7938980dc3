#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> blocks_schemas() {
  using enum Trait;
  return {
      {"com.microsoft.GatherBlockQuantized",
       "data indices scales zero_points?",
       {integer("bits", 4), integer("block_size", 128), integer("gather_axis", 0),
        integer("quantize_axis", 1)}},
      {"com.microsoft.MatMulBnb4",
       "A B absmax",
       {"K", "N", "block_size", "quant_type", flag("training_mode"), flag("transB", true)}},
      {"com.microsoft.MatMulNBits",
       "A B scales zero_points? g_idx? bias?",
       {"K", "N", integer("accuracy_level", 0), integer("bits", 4), "block_size",
        integer("weight_prepacked", 0)},
       widens | takes_activations | takes_residuals},
  };
}

}  // namespace onnxrun::schemas
