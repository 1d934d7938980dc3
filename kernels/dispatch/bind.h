// Computes one node on the spot, for constant folding and for shape arithmetic.
#pragma once

#include <span>
#include <vector>

#include "kernels/core/kernel.h"

namespace onnxrun {

/// Binds a kernel to dense tensors. An empty `layouts` span means that all are row-major.
Routine bind_kernel(const Kernel& kernel, const Node& node, std::span<const Fact* const> inputs,
                    std::span<const Fact> outputs, std::span<const Layout> input_layouts = {},
                    std::span<const Layout> output_layouts = {}, PackedWeights* weights = nullptr);

/// `outputs` is what the node's rule gave for `inputs`. Throws a Fault.
std::vector<Tensor> evaluate(const Node& node, std::span<const Fact* const> inputs,
                             std::span<const Tensor* const> tensors, std::span<const Fact> outputs);

}  // namespace onnxrun
