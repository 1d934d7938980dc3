// The oneDNN backend, as the rest of onnxrun sees it.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun::onednn {

/// As far as oneDNN may use them.
CpuFeatures cpu_features();

/// Null unless oneDNN gives the right answer for the node, and the options want it to. At sizes for
/// which oneDNN has only its reference code, the implementation calls `natively` instead.
Prepared prepare(const PrepareContext& node, Bind natively);

/// Empties oneDNN's cache of generated code. Routines keep the primitives that they have.
void release_code();

}  // namespace onnxrun::onednn
