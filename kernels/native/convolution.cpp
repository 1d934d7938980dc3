#include "kernels/native/convolution.h"

#include "graph/core/memory.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/native/channel_norm.h"
#include "kernels/simd/sliding.h"

namespace onnxrun {
namespace {

std::optional<Filters> filters_of(const PrepareContext& node,
                                  Convolution (*parameters)(const NodeView&, size_t)) {
  const Shape weights = node.weights_shape(1);
  if (compute_type(node.type(1)) != DType::float32 || weights.size() > 5 ||
      element_count(weights) == 0)
    return std::nullopt;
  // Behind an If the data's rank may be unknown, but a run can only succeed with that of the
  // weights.
  Fact data = node.input(0);
  if (!data.shape) data.shape.emplace(weights.size(), Dim::unknown());
  const std::array<const Fact*, 2> inputs = {&data, &node.input(1)};
  const auto [window, groups, in_channels, out_channels] = parameters(node.with_inputs(inputs), 1);
  return Filters{window,
                 groups,
                 in_channels.number() / groups,
                 out_channels.number() / groups,
                 tap_count(window),
                 groups == 1 && allows_int16(node)};
}

}  // namespace

std::optional<Filters> Filters::of_conv(const PrepareContext& node) {
  return filters_of(node, conv_parameters);
}

std::optional<Filters> Filters::of_conv_transpose(const PrepareContext& node) {
  return filters_of(node, conv_transpose_parameters);
}

bool Filters::is_channelwise() const {
  const int64_t lanes = simd::registers().lanes;
  if (groups == 1) return false;
  if (in_channels == 1) return out_channels == 1 || 2 * out_channels < lanes;
  return in_channels == out_channels && in_channels < lanes && lanes % in_channels == 0 &&
         taps <= most_masked_taps;
}

bool Filters::are_few() const {
  return groups * out_channels <= std::min(simd::most_planar_filters, simd::registers().lanes - 1);
}

double convolution_flops(const BindContext& node, bool is_transposed) {
  const Operand& positions = is_transposed ? node.in(0) : node.out();
  return 2.0 * static_cast<double>(positions.size()) * static_cast<double>(node.in(1).size(1));
}

void NativeConvolution::bind(const BindContext& node, Routine& routine) const {
  routine.flops = convolution_flops(node, is_transposed_);
  routine.write_as(node.out(), DType::float32, channels_last(node.rank(0)), [&](const Operand& y) {
    if (node.in(0).size() > 0) return convolve(node, routine, y);
    fill_with_bias(routine, node.optional(2), y);
    add_epilogue(routine, node, y);
    if (node.has_output(1)) add_moments(routine, y, node.out(1).place);
  });
}

void fill_with_bias(Routine& routine, const std::optional<Operand>& bias, const Operand& y) {
  routine.copy(bias.value_or(routine.scalar(DType::float32, 0)),
               y.permuted(spelled_out(channels_last(y.rank()), y.rank())));
}

}  // namespace onnxrun
