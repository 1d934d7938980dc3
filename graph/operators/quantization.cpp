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
      // A DepthToSpace over any number of axes, in which the channel varies fastest.
      {"onnxrun.Interleave", "X", {"blocks"}},
      // The table has an entry for each byte, read as a uint8.
      {"onnxrun.Lookup", "X table"},
      {"onnxrun.QuantizedAdd", "A B", {"scales", "zero_points"}},
      {"onnxrun.QuantizedInstanceNorm", "X scale B x_scale y_scale y_zero_point", {"epsilon"}},
  };
}

}  // namespace onnxrun::schemas
