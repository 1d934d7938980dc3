#include "kernels/dispatch/registry.h"

#include <algorithm>

#include "graph/core/text.h"
#include "kernels/dispatch/strings.h"
#include "kernels/onednn/onednn.h"
#include "kernels/ops/families.h"
#include "kernels/simd/int16.h"

namespace onnxrun {
namespace {

/// The CMake option. Without it, kernels/onednn/ is not compiled.
constexpr bool has_onednn = ONNXRUN_ONEDNN;

[[maybe_unused]] void bind_natively(const BindContext& node, Routine& routine) {
  prepare_and_bind(*find_kernel(node.node()), {}, node, routine);
}

}  // namespace

const Kernel* find_kernel(const Node& node) {
  static const auto kernels = by_operator<Kernel>({algebra_kernels,
                                                   attention_kernels,
                                                   blocks_kernels,
                                                   cast_kernels,
                                                   classical_kernels,
                                                   contrib_attention_kernels,
                                                   convolution_kernels,
                                                   detection_kernels,
                                                   elementwise_kernels,
                                                   index_kernels,
                                                   matmul_kernels,
                                                   movement_kernels,
                                                   normalization_kernels,
                                                   packing_kernels,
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

KernelOptions kernel_options(std::string_view backend) {
  if (backend != "auto" && backend != "onednn" && backend != "native")
    throw Error(ErrorKind::argument,
                format("backend must be 'auto', 'onednn' or 'native', not {}", quote(backend)));
  if (backend == "native") return {};
  if constexpr (has_onednn) {
    return {.backend = backend == "auto" ? Backend::automatic : Backend::onednn,
            .cpu = onednn::cpu_features()};
  }
  if (backend == "auto") return {};
  throw Error(ErrorKind::unsupported,
              "this is the lean build of onnxrun, which has no backend 'onednn'");
}

std::optional<std::string> choose_precision(std::string_view precision, KernelOptions& options) {
  if (precision == "float32") return std::nullopt;
  if (precision != "fast" && precision != "bfloat16")
    throw Error(
        ErrorKind::argument,
        format("precision must be 'float32', 'fast' or 'bfloat16', not {}", quote(precision)));
  const auto lacking = [&](std::string_view what) {
    return format("the model runs in float32, since precision '{}' needs {}", precision, what);
  };
  if (precision == "fast") {
    if (!simd::has_fast_int16()) return lacking("an x86 CPU, with VNNI if it has AVX-512");
    if (options.backend == Backend::onednn) return lacking("the backend 'auto' or 'native'");
    options.precision = Precision::int16;
  } else {
    if (!has_onednn) return lacking("oneDNN, which the lean build does not have");
    if (options.backend == Backend::native) return lacking("the backend 'auto' or 'onednn'");
    if (!options.cpu.has_bfloat16) return lacking("a CPU with AVX-512 BF16 or AMX");
    options.precision = Precision::bfloat16;
  }
  return std::nullopt;
}

void release_generated_code() {
  if constexpr (has_onednn) onednn::release_code();
}

Prepared prepare(const Kernel& kernel, const PrepareContext& node) {
  try {
    if constexpr (has_onednn) {
      if (Prepared prepared = onednn::prepare(node, bind_natively)) return prepared;
    }
    for (const Prepare candidate : kernel.implementations) {
      if (Prepared prepared = candidate(node)) return prepared;
    }
    return nullptr;
  } catch (const Undetermined&) {
    return nullptr;
  } catch (const Fault&) {
    return nullptr;  // The node's rule will report it, if a run ever gets there.
  }
}

void prepare_and_bind(const Kernel& kernel, const KernelOptions& options, const BindContext& node,
                      Routine& routine) {
  const Prepared prepared = prepare(kernel, PrepareContext(node, options));
  if (!prepared) return kernel.bind(node, routine);
  prepared->bind(node, routine);
  routine.keep(prepared);
}

}  // namespace onnxrun
