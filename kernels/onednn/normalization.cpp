#include "kernels/compose/arithmetic.h"
#include "kernels/onednn/operators.h"
#include "shape/rules/parameters.h"

namespace onnxrun::onednn {

bool bind_batch_norm(const BindContext& node, Routine& routine, Weights* /*weights*/) {
  constexpr DType float32 = DType::float32;
  const int64_t channels = node.in(1).size();
  const Layout layout = node.in(0).has_layout({}) ? Layout{} : channels_last(node.rank(0));
  const Operand x = routine.read_as(node.in(0), float32, layout);
  // At any rank, memory is [N, C, S], or one long row of channels-last pixels.
  const Descriptor data = descriptor(
      layout.empty() && x.size(2) > 1
          ? x.reshaped({x.shape[0], channels, x.size(2)})
          : Operand::dense(float32, {1, channels, x.size() / channels}, channels_last(3), {}));
  using Flags = dnnl::normalization_flags;
  const dnnl::batch_normalization_forward::primitive_desc primitive(
      cpu_engine(), dnnl::prop_kind::forward_inference, data, data,
      batch_norm_parameters(node.node()).epsilon,
      Flags::use_global_stats | Flags::use_scale | Flags::use_shift, base_attributes(), true);
  if (!is_fast(primitive)) return false;
  routine.write_as(node.out(), float32, layout, [&](const Operand& y) {
    std::vector<Argument> arguments = {{DNNL_ARG_SRC, data, x.place},
                                       {DNNL_ARG_DST, data, y.place}};
    for (size_t i = 1;
         const int role : {DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE})
      arguments.push_back(argument(role, routine.read_as(node.in(i++), float32)));
    add_primitive(routine, primitive, arguments);
    add_epilogue(routine, node, y);
  });
  return true;
}

}  // namespace onnxrun::onednn
