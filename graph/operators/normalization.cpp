#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> normalization_schemas() {
  using enum Trait;
  const AttributeList over_rows = {integer("axis", -1), real("epsilon", 1e-5F),
                                   type("stash_type", DType::float32)};
  return {
      {"BatchNormalization",
       "X scale B mean var",
       {real("epsilon", 1e-5F), flag("is_test").before(7), real("momentum", 0.9F),
        flag("spatial", true).before(9), flag("training_mode").since(14),
        implied("trains_if_it_gives_statistics").before(14)},
       widens | takes_activations},
      {"GroupNormalization",
       "X scale bias",
       {real("epsilon", 1e-5F), "num_groups", plain("stash_type").since(21),
        implied("scales_by_group").before(21)},
       widens | takes_activations | takes_residuals},
      {"InstanceNormalization",
       "X scale B",
       {real("epsilon", 1e-5F)},
       widens | takes_activations | takes_residuals},
      {"LayerNormalization", "X scale B?", over_rows, any_attribute | widens},
      {"LpNormalization", "input", {integer("axis", -1), integer("p", 2)}},
      {"LRN", "X", {real("alpha", 1e-4F), real("beta", 0.75F), real("bias", 1), "size"}},
      {"MeanVarianceNormalization", "X", {"axes", real("epsilon", 1e-9F).since(29)}},
      {"RMSNormalization", "X scale", over_rows, widens},
      // An InstanceNormalization, or with num_groups a GroupNormalization, that is given the mean
      // and the variance of each channel as [2, N * C].
      {"onnxrun.ChannelNorm",
       "X scale shift moments",
       {"epsilon", "num_groups"},
       takes_activations | takes_residuals},
  };
}

}  // namespace onnxrun::schemas
