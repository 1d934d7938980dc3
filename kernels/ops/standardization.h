// Normalisations made of reductions and elementwise steps. They serve the rare operators, and the
// rare forms and types of the common ones.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun {

void plain_batch_normalization(const BindContext& node, Routine& routine);
void plain_group_normalization(const BindContext& node, Routine& routine, int64_t groups);
void plain_layer_normalization(const BindContext& node, Routine& routine, bool centres);

void local_response_normalization(const BindContext& node, Routine& routine);
void lp_normalization(const BindContext& node, Routine& routine);
void mean_variance_normalization(const BindContext& node, Routine& routine);

}  // namespace onnxrun
