#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> source_schemas() {
  using enum Trait;
  return {
      {"ConstantOfShape", "$shape", {"value"}},
      {"EyeLike", "input", {"dtype", integer("k", 0)}},
      {"Range", "$start $limit $delta", {plain("stash_type").since(27)}},
      {"Shape",
       "data",
       {plain("end").since(15), integer("start", 0).since(15)},
       reads_shape_only | stays_wide},
      {"Size", "data", {}, reads_shape_only},
  };
}

}  // namespace onnxrun::schemas
