#include "kernels/native/convolution.h"

#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/quantize.h"
#include "kernels/onednn/operators.h"
#include "kernels/onednn/weighted.h"

namespace onnxrun::onednn {
namespace {

constexpr size_t most_axes = 5;

/// oneDNN's fast kernels expect every window to touch the padded tensor's data. A window misses
/// that if the padding is wider than it, or if its taps step over a short axis.
bool has_plain_padding(const Window& window, const Operand& padded) {
  for (size_t i = 2; const WindowAxis& axis : window) {
    const int64_t most = max(axis.pad_begin, axis.pad_end).number();
    const bool can_step_over = padded.shape[i++] < axis.dilation && most > 0;
    if (min(axis.pad_begin, axis.pad_end).number() < 0 || most >= axis.span().number() ||
        can_step_over)
      return false;
  }
  return true;
}

/// With channels-last data of `type`, and weights as oneDNN orders them: [groups,] out, in, taps.
WeightedPrimitive operands_of(const BindContext& node, Routine& routine, DType type,
                              bool is_transposed, const Operand& y) {
  routine.flops = convolution_flops(node, is_transposed);
  const int64_t groups = node.attributes().integer("group");
  Operand weights = routine.read_as(node.in(1), type == DType::float32 ? type : DType::int8);
  if (groups > 1) weights = weights.split(0, weights.shape[0] / groups);
  if (is_transposed) {
    Layout order = spelled_out({}, weights.rank());
    std::swap(order[groups > 1 ? 1 : 0], order[groups > 1 ? 2 : 1]);
    weights = weights.permuted(order);
  }
  const Layout layout = channels_last(y.rank());
  WeightedPrimitive primitive{.x = routine.read_as(node.in(0), type, layout),
                              .weights = weights,
                              .y = y,
                              .layout = layout,
                              .scale_mask = groups > 1 ? 3 : 1};
  if (type == DType::float32 && node.has_input(2))
    primitive.bias = routine.read_as(node.in(2), type);
  return primitive;
}

template <class Forward>
std::optional<size_t> add_convolution(Routine& routine, const WeightedPrimitive& primitive,
                                      const Window& window, Weights* weights,
                                      const BindContext* node) {
  if (!has_modest_steps(window)) return std::nullopt;
  Shape strides;
  Shape gaps;  // oneDNN counts the gaps of a dilation, so a dense kernel has 0.
  Shape pad_begin;
  Shape pad_end;
  for (const WindowAxis& axis : window) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    pad_begin.push_back(axis.pad_begin.number());
    pad_end.push_back(axis.pad_end.number());
  }
  const auto algorithm = std::is_same_v<Forward, dnnl::convolution_forward>
                             ? dnnl::algorithm::convolution_direct
                             : dnnl::algorithm::deconvolution_direct;
  const auto describe = [&](const Descriptor& format, const dnnl::primitive_attr& attributes) {
    return typename Forward::primitive_desc(cpu_engine(), dnnl::prop_kind::forward_inference,
                                            algorithm, descriptor(primitive.x), format,
                                            primitive.bias_descriptor(), descriptor(primitive.y),
                                            strides, gaps, pad_begin, pad_end, attributes, true);
  };
  return add_weighted(routine, primitive, describe, weights, node);
}

/// Computes a ConvTranspose without its padding, and takes the part that the result covers.
std::optional<size_t> add_cropped(const BindContext& node, Routine& routine,
                                  WeightedPrimitive primitive, const Window& window,
                                  Weights* weights) {
  const Operand y = primitive.y;
  Shape shape = y.shape;
  Window unpadded = window;
  for (size_t i = 2; WindowAxis& axis : unpadded)
    shape[i++] += (std::exchange(axis.pad_begin, 0) + std::exchange(axis.pad_end, 0)).number();
  Operand whole = primitive.y = routine.temporary(DType::float32, shape, primitive.layout);
  if (!add_convolution<dnnl::deconvolution_forward>(routine, primitive, unpadded, weights, nullptr))
    return std::nullopt;
  Operand covered = y;
  for (size_t i = 0; i < window.size(); ++i) {
    const int64_t start = window[i].pad_begin.number();
    const int64_t count = std::clamp<int64_t>(shape[i + 2] - start, 0, y.shape[i + 2]);
    whole = whole.sliced(i + 2, start, count);
    covered = covered.sliced(i + 2, 0, count);
  }
  if (covered.size() < y.size()) fill_with_bias(routine, node.optional(2), y);
  routine.copy(whole, covered);
  return 0;
}

/// `convolve` fills a channels-last float32 operand, and returns what `add_weighted` does.
bool write_convolution(const BindContext& node, Routine& routine, const Operand& result,
                       const std::function<std::optional<size_t>(const Operand&)>& convolve) {
  if (result.rank() > most_axes) return false;
  std::optional<size_t> applied;
  routine.write_as(result, DType::float32, channels_last(result.rank()), [&](const Operand& y) {
    applied = convolve(y);
    if (applied) add_epilogue(routine, node, y, *applied);
  });
  return applied.has_value();
}

}  // namespace

bool bind_conv(const BindContext& node, Routine& routine, Weights* weights) {
  return write_convolution(node, routine, node.out(), [&](const Operand& y) {
    WeightedPrimitive primitive = operands_of(node, routine, DType::float32, false, y);
    Window window = conv_window(node);
    if (!has_plain_padding(window, node.in(0)))
      primitive.x = with_real_padding(routine, primitive.x, window, primitive.layout);
    primitive.x = Weights::data_for(weights, routine, primitive.x, primitive.layout);
    return add_convolution<dnnl::convolution_forward>(routine, primitive, window, weights, &node);
  });
}

bool bind_conv_transpose(const BindContext& node, Routine& routine, Weights* weights) {
  return write_convolution(node, routine, node.out(), [&](const Operand& y) {
    WeightedPrimitive primitive = operands_of(node, routine, DType::float32, true, y);
    primitive.x = Weights::data_for(weights, routine, primitive.x, primitive.layout);
    const Window window = conv_transpose_window(node);
    const auto applied = has_plain_padding(window, y)
                             ? add_convolution<dnnl::deconvolution_forward>(routine, primitive,
                                                                            window, weights, &node)
                             : std::nullopt;
    return applied ? applied : add_cropped(node, routine, primitive, window, weights);
  });
}

bool bind_quantized_conv(const BindContext& node, Routine& routine, Weights* weights) {
  const Window window = conv_window(node);
  const bool quantizes = node.has_input(7);
  const Operand real =
      quantizes ? routine.temporary(DType::float32, node.out().shape, channels_last(node.rank(0)))
                : node.out();
  const bool is_bound = has_plain_padding(window, node.in(0)) &&
                        write_convolution(node, routine, real, [&](const Operand& y) {
                          WeightedPrimitive primitive =
                              operands_of(node, routine, node.type(0), false, y);
                          add_dequantization(routine, node, y.shape[1], primitive);
                          return add_convolution<dnnl::convolution_forward>(routine, primitive,
                                                                            window, weights, &node);
                        });
  if (quantizes)
    add_quantize(routine, real, {node.in(7).reshaped({}), node.in(8).reshaped({})}, node.out());
  return is_bound;
}

}  // namespace onnxrun::onednn
