#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> quantization_schemas() {
  return {
      {"DequantizeLinear",
       "x scale zero_point?",
       {integer("axis", 1).since(13), integer("block_size", 0).since(21),
        plain("output_dtype").since(23)}},
      {"DynamicQuantizeLinear", "x"},
      {"QuantizeLinear",
       "x scale zero_point?",
       {integer("axis", 1).since(13), integer("block_size", 0).since(21),
        plain("output_dtype").since(21), plain("precision").since(23),
        flag("saturate", true).since(19)}},
      {"onnxrun.QuantizedAdd", "A B", {"scales", "zero_points"}},
  };
}

}  // namespace onnxrun::schemas
