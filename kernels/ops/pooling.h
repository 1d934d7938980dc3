// What the backends share of MaxPool and AveragePool.
#pragma once

#include "kernels/core/contexts.h"

namespace onnxrun {

enum class Pooling { maximum, average_of_data, average_with_padding };

Pooling pooling_of(const NodeView& node);

/// Slow, but right for every window and every value. `x` and `y` are channels-last float32.
Routine::Action plain_pooling(const BindContext& node, const Operand& x, const Operand& y);

}  // namespace onnxrun
