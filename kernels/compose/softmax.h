// Softmax as a step of any kernel.
#pragma once

#include "kernels/core/routine.h"

namespace onnxrun {

enum class SoftmaxForm { plain, logarithmic };

/// Over the axes [first, last). `y` may be `x`.
void add_softmax(Routine& routine, const Operand& x, size_t first, size_t last, const Operand& y,
                 SoftmaxForm form = SoftmaxForm::plain);

}  // namespace onnxrun
