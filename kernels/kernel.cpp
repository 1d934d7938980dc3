#include "kernels/kernel.h"

#include <unordered_map>

#include "kernels/map.h"
#include "kernels/ops/families.h"

namespace onnxrun {

void Site::require_float32() const {
  if (compute_type(type(0)) == DType::float32) return;
  throw Fault::unsupported(format("is not supported for {}", type(0)));
}

const Kernel& reorder_kernel() {
  static constexpr Kernel kernel{
      "Reorder", [](const Site& site, Routine& routine) { routine.copy(site.in(0), site.out()); }};
  return kernel;
}

const Kernel* find_kernel(const Node& node) {
  static const auto registry = [] {
    std::unordered_map<std::string_view, Kernel> kernels;
    for (const auto& family :
         {attention_kernels, convolution_kernels, elementwise_kernels, index_kernels,
          matmul_kernels, movement_kernels, normalization_kernels, pooling_kernels,
          recurrent_kernels, reduction_kernels, resize_kernels}) {
      for (const Kernel& kernel : family()) kernels.emplace(kernel.op, kernel);
    }
    return kernels;
  }();
  const auto found = registry.find(node.qualified_op());
  return found != registry.end() ? &found->second : nullptr;
}

}  // namespace onnxrun
