// Convolutions and matrix products: the primitives that have weights, a bias and post-ops.
#pragma once

#include <optional>

#include "kernels/onednn/primitive.h"

namespace onnxrun {

/// Keeps a constant in the formats that `add_weighted` needs.
std::shared_ptr<PackedWeights> onednn_weights(Tensor weights);

struct WeightedPrimitive {
  /// Returns an empty descriptor if oneDNN refuses.
  using Describe = std::function<dnnl::primitive_desc(const dnnl::memory::desc& weights,
                                                      const dnnl::primitive_attr&)>;

  Describe describe;
  Operand x;
  /// A view of input 1. Its place means nothing if there are packed weights.
  Operand weights;
  std::optional<Operand> bias;
  Operand y;
  /// Whether weights that are not packed are reordered on every run, or read as they are.
  bool reorders_weights = true;
};

/// Adds the primitive, with `post_ops` if that is fast. Returns whether it has them, or nothing if
/// oneDNN offers no fast implementation at all and `accept_slow` is false.
std::optional<bool> add_weighted(PackedWeights* kept, Routine& routine,
                                 const WeightedPrimitive& primitive, const PostOps* post_ops,
                                 bool accept_slow);

}  // namespace onnxrun
