#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> selection_schemas() {
  using enum Trait;
  const AttributeList top = {integer("axis", -1), plain("k").before(10),
                             flag("largest", true).since(11), plain("sorted").since(11)};
  return {
      {"Compress", "input condition", {"axis"}, moves},
      {"NonZero", "X", {}, moves},
      {"TopK", "X", top},
      since(10, {"TopK", "X $K", top}),
      {"Unique", "X", {"axis", flag("sorted", true)}, compares},
  };
}

}  // namespace onnxrun::schemas
