// GroupQueryAttention, which keeps a KV cache and may rotate its queries and keys.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun {

void bind_group_query_attention(const BindContext& node, Routine& routine);

}  // namespace onnxrun
