// Sliding windows as an ordinary view of a padded tensor. Products and reductions over that view
// serve every type and rank that no specialised kernel does.
#pragma once

#include "kernels/core/routine.h"
#include "shape/rules/parameters.h"

namespace onnxrun {

/// From [N, C, spatial...] to [N, C, taps..., positions...], with zeros for the padding.
Operand unfolded(Routine& routine, const Operand& x, const Window& window);

/// The reverse: adds up what the windows in `columns` say of each element of `y`.
void add_folding(Routine& routine, const Operand& columns, const Window& window, const Operand& y);

/// Multiplies what `unfolded` gives by the weights of a Conv, in the compute type of `y`.
void add_filters(Routine& routine, const Operand& columns, const Operand& weights, int64_t groups,
                 const Operand& y);

/// A view of a vector that broadcasts along axis 1 of a tensor of that rank.
Operand per_channel(const Operand& vector, size_t rank);

}  // namespace onnxrun
