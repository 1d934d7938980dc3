// Conv and ConvTranspose. What the implementations in kernels/native/ leave, which is float64 and
// more than three spatial axes, is a product over unfolded windows.
#include "kernels/native/convolution.h"

#include "kernels/compose/arithmetic.h"
#include "kernels/native/matrices.h"
#include "kernels/native/unfold.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

void add_with_bias(const BindContext& node, Routine& routine,
                   const std::function<void(const Operand&)>& compute) {
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    compute(y);
    if (node.has_input(2))
      add_binary(routine, Binary::add, y, per_channel(node.in(2), y.rank()), y);
    add_epilogue(routine, node, y);
  });
}

void unfolded_conv(const BindContext& node, Routine& routine) {
  add_with_bias(node, routine, [&](const Operand& y) {
    add_filters(routine, unfolded(routine, node.in(0), conv_window(node)), node.in(1),
                node.attributes().integer("group"), y);
  });
}

void folded_conv_transpose(const BindContext& node, Routine& routine) {
  add_with_bias(node, routine, [&](const Operand& y) {
    const Operand x = routine.read_as(node.in(0), y.type);
    const Operand weights = routine.read_as(node.in(1), y.type);
    const int64_t groups = node.attributes().integer("group");
    const int64_t channels = x.shape[1] / groups;
    const Operand columns =
        routine.temporary(y.type, {x.shape[0], groups, weights.size(1), x.size(2)});
    add_matmul(routine, weights.reshaped({groups, channels, weights.size(1)}).permuted({0, 2, 1}),
               x.reshaped({x.shape[0], groups, channels, x.size(2)}), columns);
    Window window = conv_transpose_window(node);
    for (size_t i = 2; WindowAxis& axis : window) axis.output = x.shape[i++];
    add_folding(routine, columns, window, y);
  });
}

void col2im(const BindContext& node, Routine& routine) {
  add_folding(routine, node.in(0), col2im_window(node), node.out());
}

}  // namespace

std::vector<Kernel> convolution_kernels() {
  constexpr auto channels_last = LayoutPolicy::channels_last;
  return {
      {"Col2Im", col2im, LayoutPolicy::any_input},
      choice_of(
          "Conv", channels_last,
          {planar_convolution, depthwise_convolution, winograd_convolution, direct_convolution},
          unfolded_conv),
      choice_of("ConvTranspose", channels_last, {planar_conv_transpose, upsampling, by_phases},
                folded_conv_transpose),
      choice_of("onnxrun.BlockConv", channels_last, {block_convolution}),
      choice_of("onnxrun.ExpandedConv", channels_last, {expanded_convolution}),
  };
}

}  // namespace onnxrun
