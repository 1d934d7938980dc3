// Convolution as a matrix product whose rows are read where they lie.
#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/native/convolution.h"
#include "kernels/native/product.h"

namespace onnxrun {
namespace {

/// With fewer channels than this, it is not worth bringing them side by side.
constexpr int64_t least_interleaved_channels = 8;

class Direct : public TunedConvolution {
 public:
  explicit Direct(const ConvolutionFacts& facts)
      : groups_(facts.groups),
        in_channels_(facts.weights.shape()[1]),
        out_channels_(facts.weights.shape()[0] / groups_),
        is_planar_(facts.taps() > most_masked_taps ||
                   (facts.taps() > 1 && groups_ == 1 && in_channels_ < least_interleaved_channels)),
        matrix_(facts.weights, {groups_, in_channels_ * facts.taps(), out_channels_},
                [depth = in_channels_ * facts.taps(), out_channels = out_channels_,
                 taps = is_planar_ ? 1 : facts.taps()](const void* data, int64_t group) {
                  return MatrixSource{data, 1, depth, taps}.advanced(group * out_channels * depth);
                }) {}

  void pack() override { matrix_.pack(); }
  bool takes_any_layout() const override { return is_planar_; }

  void add(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
           const Operand& y) const override {
    const Layout layout = channels_last(y.rank());
    Window window = conv_window(node);
    const Operand x = is_planar_ ? padded_planes(routine, node.in(0), window)
                                 : routine.read_as(node.in(0), DType::float32, layout);
    PanelProduct product{.weights = matrix_.panels(),
                         .x = x.place,
                         .y = y.place,
                         .rows = y.size() / y.shape[1],
                         .x_stride = x.shape[1],
                         .y_stride = y.shape[1],
                         .epilogue = Epilogue(node, routine, bias, layout)};
    for (int64_t group = 1; group < groups_; ++group)
      product.groups.push_back(
          {group * in_channels_ * x.strides[1], group * out_channels_, group * out_channels_});
    if (!is_pointwise(window)) {
      const WindowIterator& windows = product.windows.emplace(window, x, y);
      product.run_offsets = is_planar_ ? planar_runs(windows, x) : windows.tap_offsets();
    }
    add_panel_product(routine, is_pointwise(window) ? "pointwise" : "direct", std::move(product));
  }

 private:
  /// A row-major copy with the padding as real zeros, which it takes out of `window`.
  static Operand padded_planes(Routine& routine, const Operand& x, Window& window) {
    Shape shape = x.shape;
    for (size_t i = 0; i < window.size(); ++i)
      shape[i + 2] += (window[i].pad_begin + window[i].pad_end).number();
    if (shape == x.shape) return routine.read_as(x, DType::float32);
    Operand padded = routine.temporary(DType::float32, shape);
    Operand interior = padded;
    for (size_t i = 0; i < window.size(); ++i) {
      interior =
          interior.sliced(i + 2, std::exchange(window[i].pad_begin, 0).number(), x.shape[i + 2]);
    }
    routine.copy(routine.scalar(DType::float32, 0), padded);
    routine.copy(x, interior);
    return padded;
  }

  std::vector<int64_t> planar_runs(const WindowIterator& windows, const Operand& x) const {
    std::vector<int64_t> offsets;
    for (int64_t channel = 0; channel < in_channels_; ++channel) {
      for (const int64_t tap : windows.tap_offsets())
        offsets.push_back((channel * x.strides[1]) + tap);
    }
    return offsets;
  }

  int64_t groups_;
  int64_t in_channels_;
  int64_t out_channels_;
  bool is_planar_;
  PackedMatrix matrix_;
};

/// Each tap is a group of its own, which writes one pixel of each window.
class Upsampling : public TunedConvolution {
 public:
  explicit Upsampling(const ConvolutionFacts& facts)
      : matrix_(facts.weights, {facts.taps(), facts.weights.shape()[0], facts.weights.shape()[1]},
                [taps = facts.taps(), out_channels = facts.weights.shape()[1]](const void* data,
                                                                               int64_t tap) {
                  return MatrixSource{data, out_channels * taps, taps}.advanced(tap);
                }) {}

  void pack() override { matrix_.pack(); }

  void add(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
           const Operand& y) const override {
    const Operand x = routine.read_as(node.in(0), DType::float32, channels_last(y.rank()));
    const Window window = conv_transpose_window(node);
    Operand corners = y;
    for (size_t i = 0; i < window.size(); ++i)
      corners = corners.sliced(i + 2, 0, x.shape[i + 2], window[i].stride);
    PanelProduct product{
        .weights = matrix_.panels(),
        .x = x.place,
        .y = y.place,
        .rows = x.size() / x.shape[1],
        .windows = WindowIterator(Window(window.size(), {.kernel = 1}), x, corners),
        .groups = {},
        .epilogue = Epilogue(routine, bias)};
    const WindowIterator forward(window, y, x);
    for (const int64_t offset : forward.tap_offsets()) product.groups.push_back({0, offset, 0});
    add_panel_product(routine, "upsampling", std::move(product));
    add_epilogue(routine, node, y);
  }

 private:
  PackedMatrix matrix_;
};

}  // namespace

ConvolutionFacts::ConvolutionFacts(const NodeView& node, Tensor given)
    : weights(std::move(given)), groups(node.attributes().integer("group")) {
  for (const WindowAxis& axis : !node.node().op.ends_with("ConvTranspose")
                                    ? conv_window(node)
                                    : conv_transpose_window(node)) {
    kernel.push_back(axis.kernel.number());
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    result.push_back(axis.output);
  }
}

std::shared_ptr<TunedConvolution> direct_convolution(const ConvolutionFacts& facts) {
  // Narrow groups would leave most lanes idle.
  const bool fills_lanes =
      facts.groups == 1 || 4 * facts.weights.shape()[0] / facts.groups >= simd::registers().lanes;
  return fills_lanes ? std::make_shared<Direct>(facts) : nullptr;
}

std::shared_ptr<TunedConvolution> upsampling_convolution(const NodeView& node,
                                                         const ConvolutionFacts& facts) {
  const auto tiles = [](const WindowAxis& axis) {
    return axis.kernel == axis.stride && axis.dilation == 1 && axis.pad_begin == 0 &&
           axis.pad_end == 0;
  };
  const bool suits = facts.groups == 1 && std::ranges::all_of(conv_transpose_window(node), tiles);
  return suits ? std::make_shared<Upsampling>(facts) : nullptr;
}

}  // namespace onnxrun
