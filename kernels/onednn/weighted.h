// Convolutions and matrix products: the primitives that have weights, a bias and post-ops.
#pragma once

#include "kernels/onednn/weights.h"

namespace onnxrun::onednn {

struct WeightedPrimitive {
  /// Returns an empty descriptor if oneDNN refuses.
  using Describe =
      std::function<dnnl::primitive_desc(const Descriptor& weights, const dnnl::primitive_attr&)>;

  Descriptor bias_descriptor() const { return bias ? descriptor(*bias) : Descriptor(); }

  Operand x;
  /// A view of input 1. Its place means nothing if that is packed.
  Operand weights;
  std::optional<Operand> bias;
  /// It is dense. Residuals are read in its layout, since any other would get reference code.
  Operand y;
  Layout layout;
  /// Whether weights that are not packed are reordered in every run, or read as they are.
  bool reorders_weights = true;
  /// For bytes: a float32 for each channel of the result, which are the axes `scale_mask` of the
  /// weights, and one int32.
  std::optional<Operand> scales;
  int scale_mask = 0;
  std::optional<Operand> zero_point;
};

/// Adds the primitive, and as many of the first post-ops of `node` as it computes exactly and fast.
/// Returns their number, or nothing if oneDNN has no fast code at all. `node` may be null.
std::optional<size_t> add_weighted(Routine& routine, const WeightedPrimitive& primitive,
                                   const WeightedPrimitive::Describe& describe, Weights* packed,
                                   const BindContext* node);

/// Gives a primitive of bytes the scales and the zero point of its node.
void add_dequantization(Routine& routine, const BindContext& node, int64_t channels,
                        WeightedPrimitive& primitive);

}  // namespace onnxrun::onednn
