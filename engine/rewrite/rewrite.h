// Rewrites. Each needs proof from facts that hold in every run, and each keeps the id of every
// tensor that survives it, so that errors can be told in terms of the original graph.
#pragma once

#include "shape/infer/inference.h"

namespace onnxrun {

/// Removes the nodes that no output depends on.
void prune(Model& model);

/// Folds constants, inlines the branch of an If whose condition is known, and drops no-ops.
/// It may leave quantized weights as they are.
void fold(Model& model, bool keeps_quantized = false);

/// Has runs of float16 or bfloat16 nodes compute in float32, so that the other rewrites apply.
void widen_halves(Model& model);

/// Has products and sums work on quantized tensors where the graph dequantizes them first.
void recognize_quantized(Model& model, Graph& graph, const Inference& facts);

/// Replaces the operators that spell out LayerNormalization and RMSNormalization with one each.
void recognize_normalizations(Model& model, Graph& graph, const Inference& facts);

/// Replaces the operators that spell out Gelu, Swish and HardSwish with one each.
void recognize_activations(Model& model, Graph& graph, const Inference& facts);

/// Replaces the two MatMuls and the Softmax of an attention with one node.
void recognize_attention(Model& model, Graph& graph, const Inference& facts);

/// Merges Pad, BatchNormalization, biases, residuals and activations into the node that does the
/// heavy work next to them.
void fuse(Model& model, Graph& graph, const Inference& facts);

/// Merges a pointwise convolution into the depthwise one that reads its large result.
void fuse_expansions(Model& model, Graph& graph, const Inference& facts);

/// All of the above but `prune`.
void optimize(Model& model);

/// Gives a negative real bin of a spectrum the phase pi, as PyTorch does.
void recognize_phases(Model& model, Graph& graph, const Inference& facts);

}  // namespace onnxrun
