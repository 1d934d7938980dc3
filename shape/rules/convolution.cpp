// Convolutions, and Col2Im, which is a part of one.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

int64_t groups_of(const NodeView& node, size_t weights) {
  const int64_t groups = node.attributes().integer("group");
  if (groups < 1) throw Fault::malformed(format("has {} groups", groups));
  const InputAxis channels{weights, 0};
  node.require({equal, mod(node.size(channels), groups), 0}, [&] {
    return Fault(format("cannot divide {} channels into {} groups", node.size(channels), groups),
                 {channels});
  });
  return groups;
}

Dims convolution_shape(const NodeView& node, const Convolution& convolution, size_t bias) {
  const Dim& channels = convolution.in_channels;
  node.require({equal, node.size({0, 1}), channels}, [&] {
    Fault fault(format("has weights for {} channels, but gets {}", channels, node.size({0, 1})),
                {{0, 1}});
    if (node.shape(0).back() == channels)
      fault.help = "the data looks channels-last, but ONNX wants the channels on axis 1";
    return fault;
  });
  if (node.has_input(bias)) {
    node.require_rank(bias, 1);
    node.require_size({bias, 0}, convolution.out_channels, "one for each output channel");
  }
  return windowed_shape(node, convolution.out_channels, convolution.window);
}

template <Convolution (*parameters)(const NodeView&, size_t)>
void conv(const NodeView& node) {
  const Dims result = convolution_shape(node, parameters(node, 1), 2);
  node.require_same_type();
  node.set_shape(0, result);
}

void block_conv(const NodeView& node) {
  Convolution convolution = conv_parameters(node);
  if (node.has_input(3)) {
    node.require_rank(3, node.rank(0));
    for (size_t axis = 0; axis < node.rank(0); ++axis) {
      if (axis != 1) node.require_equal({0, axis}, {3, axis}, "the sizes of the two parts");
    }
    convolution.in_channels = convolution.in_channels - node.size({3, 1});
  }
  const Dims result = convolution_shape(node, convolution, 2);
  node.set_shape(0, result);
  node.set_shape(1, {2, result[0] * result[1]});
}

void expanded_conv(const NodeView& node) {
  Convolution depthwise = conv_parameters(node);
  depthwise.in_channels = node.size({3, 1});
  node.set_shape(0, convolution_shape(node, depthwise, 2));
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

Convolution conv_parameters(const NodeView& node, size_t weights) {
  Window window = conv_window(node, weights);
  const int64_t groups = groups_of(node, weights);
  return {std::move(window), groups, node.size({weights, 1}) * groups, node.size({weights, 0})};
}

Convolution conv_transpose_parameters(const NodeView& node, size_t weights) {
  Window window = conv_transpose_window(node);
  const int64_t groups = groups_of(node, weights);
  return {std::move(window), groups, node.size({weights, 0}), node.size({weights, 1}) * groups};
}

Dims conv_shape(const NodeView& node, size_t weights, size_t bias) {
  return convolution_shape(node, conv_parameters(node, weights), bias);
}

std::vector<Rule> convolution_rules() {
  return {
      {"Col2Im", col2im},
      {"Conv", conv<conv_parameters>},
      {"ConvTranspose", conv<conv_transpose_parameters>},
      {"onnxrun.BlockConv", block_conv},
      {"onnxrun.ExpandedConv", expanded_conv},
  };
}

}  // namespace onnxrun
