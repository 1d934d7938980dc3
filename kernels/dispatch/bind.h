// From a node and the facts of one run to a Routine.
#pragma once

#include "kernels/dispatch/registry.h"

namespace onnxrun {

/// What has been settled about a node when its model was loaded.
struct Dispatch {
  const Kernel* kernel = nullptr;
  /// If null, `options` choose one at each binding.
  Prepared implementation;
  KernelOptions options;
};

/// The facts are concrete. Without layouts, all operands are row-major.
Routine bind_kernel(const Dispatch& dispatch, const Node& node, std::span<const Fact* const> inputs,
                    std::span<const Fact> outputs, std::span<const Layout> input_layouts = {},
                    std::span<const Layout> output_layouts = {});

/// Computes one node on the spot, for constant folding and for shape arithmetic. `outputs` is what
/// its rule has made of `inputs`.
std::vector<Tensor> evaluate(const Node& node, std::span<const Fact* const> inputs,
                             std::span<const Tensor* const> tensors, std::span<const Fact> outputs);

}  // namespace onnxrun
