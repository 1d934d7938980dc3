#include <algorithm>

#include "kernels/core/kernel.h"
#include "kernels/dispatch/strings.h"
#include "kernels/ops/families.h"

namespace onnxrun {

const Kernel* find_kernel(const Node& node) {
  static const auto kernels = by_operator<Kernel>({algebra_kernels,
                                                   attention_kernels,
                                                   blocks_kernels,
                                                   cast_kernels,
                                                   contrib_attention_kernels,
                                                   convolution_kernels,
                                                   detection_kernels,
                                                   elementwise_kernels,
                                                   index_kernels,
                                                   matmul_kernels,
                                                   movement_kernels,
                                                   normalization_kernels,
                                                   pooling_kernels,
                                                   quantization_kernels,
                                                   quantized_product_kernels,
                                                   random_kernels,
                                                   recurrent_kernels,
                                                   reduction_kernels,
                                                   reshape_kernels,
                                                   resize_kernels,
                                                   sampling_kernels,
                                                   selection_kernels,
                                                   sequence_kernels,
                                                   signal_kernels,
                                                   softmax_kernels,
                                                   source_kernels,
                                                   stateful_kernels,
                                                   text_kernels});
  const std::optional<Kernel>& kernel = kernels[node.schema->number];
  return kernel ? &*kernel : nullptr;
}

Formula formula_of(const NodeView& node) {
  const Kernel* kernel = find_kernel(node.node());
  try {
    return kernel != nullptr && kernel->formula != nullptr ? kernel->formula(node) : Formula{};
  } catch (const Fault&) {
    return {};  // The run that reaches the node will report it.
  }
}

const Kernel* choose_kernel(const Node& node, std::span<const Fact* const> inputs,
                            std::span<const Fact> outputs) {
  const Kernel* kernel = find_kernel(node);
  if (kernel == nullptr || kernel->takes_objects || kernel->layouts == LayoutPolicy::alias)
    return kernel;
  const bool has_strings = std::ranges::count(outputs, DType::string, &Fact::type) > 0 ||
                           std::ranges::any_of(inputs, [](const Fact* fact) {
                             return fact != nullptr && fact->type == DType::string;
                           });
  return has_strings ? &string_kernel() : kernel;
}

}  // namespace onnxrun
