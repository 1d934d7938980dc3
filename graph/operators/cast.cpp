#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> cast_schemas() {
  const AttributeList narrowing = {
      choice("round_mode", {"up", "down", "nearest"}).since(24), flag("saturate", true).since(19),
      // It holds for the types of 8 bits that have no infinity and no negative zero.
      implied("infinity_becomes_nan").before(24)};
  return {
      {"BitCast", "input", {"to"}},
      {"Cast", "input", with(narrowing, {"to"})},
      {"CastLike", "input like", narrowing},
  };
}

}  // namespace onnxrun::schemas
