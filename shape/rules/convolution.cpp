// Convolutions, and Col2Im, which is a part of one.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

int64_t groups_of(const NodeView& node, size_t weights = 1) {
  const int64_t groups = node.attributes().integer("group");
  if (groups < 1) throw Fault::malformed(format("has {} groups", groups));
  const InputAxis channels{weights, 0};
  node.require({equal, mod(node.size(channels), groups), 0}, [&] {
    return Fault(format("cannot divide {} channels into {} groups", node.size(channels), groups),
                 {channels});
  });
  return groups;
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
  return windowed_shape(node, out_channels, window);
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

}  // namespace

Dims conv_shape(const NodeView& node, size_t weights, size_t bias) {
  const Window window = conv_window(node, weights);
  const auto& expansion = node.node().expansion;
  const Dim in_channels = expansion ? expansion->weights.shape()[1]
                                    : node.size({weights, 1}) * groups_of(node, weights);
  return convolution_shape(node, window, in_channels, node.size({weights, 0}), bias);
}

std::vector<Rule> convolution_rules() {
  return {
      {"Col2Im", col2im},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
  };
}

}  // namespace onnxrun
