// How windows slide, for convolutions and pooling alike.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;
using Integers = std::vector<int64_t>;

enum class Padding { given, valid, same_upper, same_lower };

Padding padding_of(const NodeView& node) {
  const auto* stated = node.attributes().find<std::string>("auto_pad");
  if (stated == nullptr || stated->empty()) return Padding::given;
  const std::string_view mode = node.attributes().text("auto_pad");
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

}  // namespace

Window conv_window(const NodeView& node, size_t weights) {
  return slide(node, kernel_of_weights(node, weights), false);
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

Window unpool_window(const NodeView& node) {
  Window window = declared_window(node, declared_kernel(node));
  for (size_t i = 2; WindowAxis& axis : window)
    axis.output =
        ((node.size({0, i++}) - 1) * axis.stride) + axis.kernel - axis.pad_begin - axis.pad_end;
  return window;
}

Dims windowed_shape(const NodeView& node, const Dim& channels, const Window& window) {
  Dims shape = {node.size({0, 0}), channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

}  // namespace onnxrun
