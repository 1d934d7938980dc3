// Finds an operator's kernel, and chooses between its implementations and between the backends.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun {

/// Null for the operators that need none: those that their rule or the engine evaluates.
const Kernel* find_kernel(const Node& node);
/// Likewise, but where the node has strings, a kernel that can deal with those.
const Kernel* choose_kernel(const Node& node, std::span<const Fact* const> inputs,
                            std::span<const Fact> outputs);

/// What the node does to each element of input 0. Empty unless it is such a function.
Formula formula_of(const NodeView& node);

/// For this CPU, and for the option `backend` as the user spells it. Throws an Error if there is no
/// such backend in this build.
KernelOptions kernel_options(std::string_view backend);
/// Sets the precision that a user names. If that is out of reach, it returns a warning instead.
std::optional<std::string> choose_precision(std::string_view precision, KernelOptions& options);

/// oneDNN's implementation if the options want that, and else the first native one that suits. Null
/// if none does, or if the facts do not tell yet.
Prepared prepare(const Kernel& kernel, const PrepareContext& node);

/// For a node that has no implementation yet.
void prepare_and_bind(const Kernel& kernel, const KernelOptions& options, const BindContext& node,
                      Routine& routine);

/// Frees the code that oneDNN has cached for this process, as far as no routine uses it.
void release_generated_code();

}  // namespace onnxrun
