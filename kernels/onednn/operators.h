// The operators that oneDNN can run. onednn.cpp has their table.
#pragma once

#include "kernels/onednn/weights.h"
#include "kernels/ops/matmul.h"

namespace onnxrun::onednn {

// Each returns false if oneDNN has no fast code for the node's sizes. Its routine is then thrown
// away. `weights` is null unless input 1 is a constant that they hold.
bool bind_conv(const BindContext& node, Routine& routine, Weights* weights);
bool bind_conv_transpose(const BindContext& node, Routine& routine, Weights* weights);
bool bind_product(BindProduct bind, const BindContext& node, Routine& routine, Weights* weights);
bool bind_quantized_conv(const BindContext& node, Routine& routine, Weights* weights);
bool bind_quantized_matmul(const BindContext& node, Routine& routine, Weights* weights);
bool bind_pool(const BindContext& node, Routine& routine, Weights* weights);
bool bind_batch_norm(const BindContext& node, Routine& routine, Weights* weights);
bool bind_reorder(const BindContext& node, Routine& routine, Weights* weights);

/// Has `bind` serve one sample, and repeats that for the batch.
bool bind_each_sample(const BindContext& node, Routine& routine,
                      const std::function<bool(const BindContext&, Routine&)>& bind);

}  // namespace onnxrun::onednn
