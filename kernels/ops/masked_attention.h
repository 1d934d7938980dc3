// The kernel of onnxrun.MaskedAttention, whose scores pass through Reshapes, biases and masks.
#pragma once

#include "kernels/core/contexts.h"

namespace onnxrun {

void bind_masked_attention(const BindContext& node, Routine& routine);

}  // namespace onnxrun
