#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> packing_schemas() {
  const AttributeList codes = {integer("axis", -1), "bits", "group_size", "radix"};
  return {
      {"DequantizePacked", "x", {"format", type("output_dtype", DType::float32), "shape"}},
      {"Pack", "X", with(codes, {type("output_type", DType::uint8)})},
      {"Unpack", "X $count", codes},
  };
}

}  // namespace onnxrun::schemas
