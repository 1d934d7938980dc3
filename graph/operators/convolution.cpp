#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> convolution_schemas() {
  using enum Trait;
  return {
      {"Col2Im", "input $image_shape $block_shape", {"dilations", "pads", "strides"}},
      {"Conv", "X W B?", with_filters(), widens | takes_activations | takes_residuals},
      {"ConvTranspose", "X W B?", with_filters({"output_padding", "output_shape"}),
       widens | takes_activations | takes_residuals},
      // A Conv of X and X2 concatenated, or of X after an onnxrun.ChannelNorm and the prologue. Its
      // second output is the moments of its first.
      {"onnxrun.BlockConv", "X W B? X2? scale? shift? moments?",
       with_filters({"epsilon", "num_groups", "prologue"}), takes_activations | takes_residuals},
      // A depthwise convolution of a pointwise one, which widens X as in mobile networks.
      {"onnxrun.ExpandedConv", "X W B? expansion_W expansion_B?",
       with_filters({"expansion_epilogue"}), takes_activations | takes_residuals},
  };
}

}  // namespace onnxrun::schemas
