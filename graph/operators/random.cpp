#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> random_schemas() {
  using enum Trait;
  const AttributeList normal = {real("mean", 0), real("scale", 1), "seed"};
  const AttributeList uniform = {real("low", 0), real("high", 1), "seed"};
  const AttributeList sized = {type("dtype", DType::float32), "shape"};
  return {
      {"Bernoulli", "input", {"dtype", "seed"}, random},
      {"Dropout",
       "data ratio? training?",
       {plain("is_test").before(7), plain("ratio").before(12), plain("seed").since(12),
        implied("mask_has_type_of_data").before(10)},
       random},
      {"Multinomial",
       "input",
       {type("dtype", DType::int32), integer("sample_size", 1), "seed"},
       random},
      {"RandomNormal", "", with(normal, sized), random},
      {"RandomNormalLike", "input", with(normal, {"dtype"}), random},
      {"RandomUniform", "", with(uniform, sized), random},
      {"RandomUniformLike", "input", with(uniform, {"dtype"}), random},
  };
}

}  // namespace onnxrun::schemas
