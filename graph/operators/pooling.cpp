#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> pooling_schemas() {
  using enum Trait;
  const AttributeList norm = {real("p", 2).before(2), integer("p", 2).since(2)};
  return {
      {"AveragePool", "X",
       with_window({flag("ceil_mode").since(10), flag("count_include_pad").since(7),
                    plain("dilations").since(19)}),
       widens},
      {"GlobalLpPool", "X", norm},
      {"LpPool", "X",
       with_window(with(norm, {flag("ceil_mode").since(18), plain("dilations").since(18)}))},
      {"MaxPool", "X",
       with_window({flag("ceil_mode").since(10), plain("dilations").since(10),
                    flag("storage_order").since(8)}),
       widens},
      {"MaxUnpool", "X I $output_shape?", {"kernel_shape", "pads", "strides"}},
  };
}

}  // namespace onnxrun::schemas
