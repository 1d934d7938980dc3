// Convolutions and pooling.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;
using Integers = std::vector<int64_t>;

enum class Padding { given, valid, same_upper, same_lower };

Padding padding_of(const NodeView& node) {
  if (node.attributes().text("auto_pad", "").empty()) return Padding::given;
  const std::string_view mode =
      node.attributes().choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == "NOTSET") return Padding::given;
  if (mode == "VALID") return Padding::valid;
  return mode == "SAME_UPPER" ? Padding::same_upper : Padding::same_lower;
}

bool is_same(Padding padding) {
  return padding == Padding::same_upper || padding == Padding::same_lower;
}

/// An attribute with `count` entries, each `least` or more. They default to `least`.
Integers per_axis(const NodeView& node, std::string_view name, size_t count, int64_t least) {
  const auto* given = node.attributes().find<Integers>(name);
  if (given == nullptr || given->empty()) return Integers(count, least);
  if (given->size() != count) {
    throw Fault(format("has {} {}, but an input of rank {} needs {}", name, *given, node.rank(0),
                       count_of(static_cast<int64_t>(count), "entry", "entries")));
  }
  if (std::ranges::min(*given) < least) {
    throw Fault::malformed(format("has {} {}, but each must be {} or more", name, *given, least));
  }
  // Kernels multiply these by the strides of tensors.
  if (std::ranges::max(*given) > INT32_MAX)
    throw Fault::unsupported(format("has {} {}, but each must be below 2^31", name, *given));
  return *given;
}

/// The window as the attributes give it, before any size is worked out.
Window declared_window(const NodeView& node, const Dims& kernel) {
  const size_t count = kernel.size();
  const Integers strides = per_axis(node, "strides", count, 1);
  const Integers dilations = per_axis(node, "dilations", count, 1);
  const Integers pads = padding_of(node) == Padding::given ? per_axis(node, "pads", 2 * count, 0)
                                                           : Integers(2 * count, 0);
  Window window;
  for (size_t i = 0; i < count; ++i) {
    window.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[count + i]});
  }
  return window;
}

/// Splits `total` evenly. The odd one goes to the end for SAME_UPPER, and else to the beginning.
void share_padding(WindowAxis& axis, const Dim& total, Padding padding) {
  const Dim shared = max(total, 0);
  axis.pad_begin = padding == Padding::same_upper ? floor_div(shared, 2) : ceil_div(shared, 2);
  axis.pad_end = total - axis.pad_begin;
}

Window slide(const NodeView& node, const Dims& kernel, bool ceil_mode) {
  const Padding padding = padding_of(node);
  Window window = declared_window(node, kernel);
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    const Dim& size = node.size({0, i + 2});
    if (is_same(padding)) {
      axis.output = ceil_div(size, axis.stride);
      share_padding(axis, max(((axis.output - 1) * axis.stride) + axis.span() - size, 0), padding);
      continue;
    }
    const Dim padded = size + axis.pad_begin + axis.pad_end;
    const Dim room = padded - axis.span() + (ceil_mode ? axis.stride - 1 : 0);
    node.require({at_least, room, 0}, [&] {
      return Fault(format("cannot fit a window of {} into axis {}, which is {} with its padding",
                          axis.span(), i + 2, padded),
                   {{0, i + 2}});
    });
    axis.output = floor_div(room, axis.stride) + 1;
    // A window may not start in the end padding.
    if (ceil_mode) axis.output = min(axis.output, ceil_div(size + axis.pad_begin, axis.stride));
  }
  return window;
}

Dims kernel_of_weights(const NodeView& node, size_t weights = 1) {
  node.require_min_rank(weights, 3);
  node.require_rank(0, node.rank(weights));
  Dims kernel(node.shape(weights).begin() + 2, node.shape(weights).end());
  const Integers declared = per_axis(node, "kernel_shape", kernel.size(), 1);
  for (size_t i = 0; i < kernel.size(); ++i) {
    node.require({at_least, kernel[i], 1}, [] { return Fault("has an empty kernel"); });
    if (!node.attributes().has("kernel_shape")) continue;
    node.require_size({weights, i + 2}, declared[i], "as kernel_shape says");
    kernel[i] = declared[i];
  }
  return kernel;
}

Dims declared_kernel(const NodeView& node) {
  const size_t count = node.attributes().required<Integers>("kernel_shape").size();
  if (count == 0) throw Fault::malformed("has an empty kernel_shape");
  node.require_rank(0, count + 2);
  return to_dims(per_axis(node, "kernel_shape", count, 1));
}

int64_t groups_of(const NodeView& node, size_t weights = 1) {
  const int64_t groups = node.attributes().integer("group", 1);
  if (groups < 1) throw Fault::malformed(format("has {} groups", groups));
  const InputAxis channels{weights, 0};
  node.require({equal, mod(node.size(channels), groups), 0}, [&] {
    return Fault(format("cannot divide {} channels into {} groups", node.size(channels), groups),
                 {channels});
  });
  return groups;
}

Dims result_shape(const NodeView& node, const Dim& channels, const Window& window) {
  Dims shape = {node.size({0, 0}), channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

Dims convolution_shape(const NodeView& node, const Window& window, const Dim& in_channels,
                       const Dim& out_channels, size_t bias) {
  node.require({equal, node.size({0, 1}), in_channels}, [&] {
    Fault fault(format("has weights for {} channels, but gets {}", in_channels, node.size({0, 1})),
                {{0, 1}});
    if (node.shape(0).back() == in_channels) {
      fault.help = "the data looks channels-last, but ONNX wants the channels on axis 1";
    }
    return fault;
  });
  if (node.has_input(bias)) {
    node.require_rank(bias, 1);
    node.require_size({bias, 0}, out_channels, "one for each output channel");
  }
  return result_shape(node, out_channels, window);
}

void finish_convolution(const NodeView& node, const Dims& result) {
  node.require_same_type();
  check_epilogue(node, result);
  node.set_shape(0, result);
}

void conv(const NodeView& node) { finish_convolution(node, conv_shape(node, 1, 2)); }

void conv_transpose(const NodeView& node) {
  const Window window = conv_transpose_window(node);
  finish_convolution(node, convolution_shape(node, window, node.size({1, 0}),
                                             node.size({1, 1}) * groups_of(node), 2));
}

void deform_conv(const NodeView& node) {
  node.require_floating(0);
  node.require_same_type();
  const Dims result = conv_shape(node, 1, 3);
  const int64_t groups = node.attributes().positive("offset_group", 1);
  node.divide({0, 1}, groups);
  Dims per_tap = result;
  per_tap[1] = product(node.shape(1), 2) * groups;
  node.require_shape(4, per_tap);
  per_tap[1] = per_tap[1] * (std::ssize(result) - 2);
  node.require_shape(2, per_tap);
  node.set_shape(0, result);
}

void col2im(const NodeView& node) {
  node.require_rank(0, 3);
  const Window window = col2im_window(node);
  Dim taps = 1;
  Dim blocks = 1;
  for (const WindowAxis& axis : window) {
    taps = taps * axis.kernel;
    blocks = blocks * axis.output;
  }
  node.require_size({0, 2}, blocks, "the number of blocks in the image");
  Dims result = node.integers(1);
  result.insert(result.begin(), {node.size({0, 0}), node.divide({0, 1}, taps)});
  node.set_shape(0, result);
}

void max_unpool(const NodeView& node) {
  node.require_integer(1);
  node.require_shape(1, node.shape(0));
  Window window = declared_window(node, declared_kernel(node));
  for (size_t i = 2; WindowAxis& axis : window)
    axis.output =
        ((node.size({0, i++}) - 1) * axis.stride) + axis.kernel - axis.pad_begin - axis.pad_end;
  if (node.has_input(2)) node.require_shape(2, {std::ssize(node.shape(0))});
  const Dims result =
      node.has_input(2) ? node.integers(2) : result_shape(node, node.size({0, 1}), window);
  node.require_non_negative(result, "the result");
  node.set_shape(0, result);
}

void summing_pool(const NodeView& node) {
  node.require_floating(0);
  const Window window = pool_window(node);
  node.set_shape(0, result_shape(node, node.size({0, 1}), window));
}

void max_pool(const NodeView& node) {
  node.set_type(1, DType::int64);
  const Window window = pool_window(node);
  for (const size_t output : {0, 1}) {
    node.set_shape(output, result_shape(node, node.size({0, 1}), window));
  }
}

}  // namespace

Window conv_window(const NodeView& node, size_t weights) {
  return slide(node, kernel_of_weights(node, weights), false);
}

Dims conv_shape(const NodeView& node, size_t weights, size_t bias) {
  const Window window = conv_window(node, weights);
  const auto& expansion = node.node().expansion;
  const Dim in_channels = expansion ? expansion->weights.shape()[1]
                                    : node.size({weights, 1}) * groups_of(node, weights);
  return convolution_shape(node, window, in_channels, node.size({weights, 0}), bias);
}

Window pool_window(const NodeView& node) {
  return slide(node, declared_kernel(node), node.attributes().flag("ceil_mode"));
}

Window col2im_window(const NodeView& node) {
  const Dims image = node.integers(1);
  node.require_non_negative(image, "image_shape");
  node.require_shape(2, {std::ssize(image)});
  Window window = declared_window(node, node.integers(2));
  for (size_t i = 0; WindowAxis& axis : window) {
    const Dim room = image[i++] + axis.pad_begin + axis.pad_end - axis.span();
    const auto fault = [&] {
      return Fault(format("cannot fit blocks of {} into an image of {}", node.integers(2), image));
    };
    node.require({at_least, axis.kernel, 1}, fault);
    node.require({at_least, room, 0}, fault);
    axis.output = floor_div(room, axis.stride) + 1;
  }
  return window;
}

Window conv_transpose_window(const NodeView& node) {
  const Padding padding = padding_of(node);
  Window window = declared_window(node, kernel_of_weights(node));
  const Integers extra = per_axis(node, "output_padding", window.size(), 0);
  // Some exporters put batch and channels in front.
  const auto* wanted = node.attributes().find<Integers>("output_shape");
  if (wanted != nullptr && wanted->size() != window.size() && wanted->size() != node.rank(0)) {
    throw Fault(format("has output_shape {} for an input of rank {}", *wanted, node.rank(0)));
  }
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    const Dim& size = node.size({0, i + 2});
    const Dim full = ((size - 1) * axis.stride) + axis.span() + extra[i];
    if (wanted != nullptr || is_same(padding)) {
      axis.output =
          wanted != nullptr ? (*wanted)[wanted->size() - window.size() + i] : size * axis.stride;
      share_padding(axis, full - axis.output, padding);
    } else {
      axis.output = full - axis.pad_begin - axis.pad_end;
    }
    axis.pad_end = axis.pad_end - extra[i];
    node.require({at_least, axis.output, 0}, [&] {
      return Fault(format("would make axis {} of size {}", i + 2, axis.output), {{0, i + 2}});
    });
  }
  return window;
}

std::vector<Rule> window_rules() {
  return {
      {"AveragePool", "X", summing_pool},
      {"Col2Im", "input $image_shape $block_shape", col2im},
      {"Conv", "X W B?", conv},
      {"ConvTranspose", "X W B?", conv_transpose},
      {"DeformConv", "X W offset B? mask?", deform_conv},
      {"LpPool", "X", summing_pool},
      {"MaxPool", "X", max_pool},
      {"MaxUnpool", "X I $output_shape?", max_unpool},
  };
}

}  // namespace onnxrun
