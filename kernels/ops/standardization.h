// Normalisations made of reductions and elementwise steps. They serve the rare operators, and the
// rare forms and types of the common ones.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun {

void plain_batch_normalization(const Site& site, Routine& routine);
void plain_group_normalization(const Site& site, Routine& routine, int64_t groups);
void plain_layer_normalization(const Site& site, Routine& routine, bool centres);

void local_response_normalization(const Site& site, Routine& routine);
void lp_normalization(const Site& site, Routine& routine);
void mean_variance_normalization(const Site& site, Routine& routine);

}  // namespace onnxrun
