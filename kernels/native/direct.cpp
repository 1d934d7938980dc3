// Convolution as a matrix product whose rows are windows, which are read where they lie.
#include "kernels/native/convolution.h"

namespace onnxrun {
namespace {

/// With fewer channels than this, it is not worth bringing them side by side.
constexpr int64_t least_interleaved_channels = 8;

class Direct : public NativeConvolution {
 public:
  Direct(const PrepareContext& node, const Filters& filters)
      : in_channels_(filters.in_channels),
        is_planar_(filters.taps > most_masked_taps || (filters.taps > 1 && filters.groups == 1 &&
                                                       in_channels_ < least_interleaved_channels)),
        layout_(PanelLayout::in_runs(filters.groups, filters.taps, in_channels_,
                                     filters.out_channels,
                                     !is_planar_ && filters.taps_take_int16())) {
    prepack(node, 1,
            panel_packing(
                layout_, [depth = layout_.float_depth(), columns = layout_.columns,
                          taps = is_planar_ ? 1 : filters.taps](const void* data, int64_t group) {
                  return MatrixSource{data, 1, depth, taps}.advanced(group * columns * depth);
                }));
  }

  bool takes_any_layout() const override { return is_planar_; }

 private:
  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    const Layout layout = channels_last(y.rank());
    Window window = conv_window(node);
    const bool reads_own_pixel = !is_planar_ && is_pointwise(window);
    const Operand x = is_planar_ ? with_real_padding(routine, node.in(0), window, {})
                                 : routine.read_as(node.in(0), DType::float32, layout);
    ProductRows rows{y.size() / y.shape[1], x.shape[1], y.shape[1]};
    for (int64_t group = 1; group < y.shape[1] / layout_.columns; ++group)
      rows.groups.push_back(
          {group * in_channels_ * x.strides[1], group * layout_.columns, group * layout_.columns});
    if (!reads_own_pixel) {
      const WindowIterator& windows = rows.windows.emplace(window, x, y);
      rows.run_offsets = is_planar_ ? planar_runs(windows, x) : windows.tap_offsets();
    }
    const Place weights = packed(node, routine, 1);
    add_panel_product(
        routine, reads_own_pixel ? "pointwise" : "direct", x.place, weights,
        {layout_, std::move(rows), y.place, Epilogue(node, routine, node.optional(2), layout)});
  }

  std::vector<int64_t> planar_runs(const WindowIterator& windows, const Operand& x) const {
    std::vector<int64_t> offsets;
    for (int64_t channel = 0; channel < in_channels_; ++channel) {
      for (const int64_t tap : windows.tap_offsets())
        offsets.push_back((channel * x.strides[1]) + tap);
    }
    return offsets;
  }

  int64_t in_channels_;
  /// The input is read row-major, one element for each run.
  bool is_planar_;
  PanelLayout layout_;
};

}  // namespace

Prepared direct_convolution(const PrepareContext& node) {
  const auto filters = Filters::of_conv(node);
  if (!filters) return nullptr;
  // Weights that are fed cost more to pack than a small image does to unfold.
  if (node.constant(1) == nullptr) {
    Dim positions = node.size({0, 0});
    for (const WindowAxis& axis : filters->window) positions = positions * axis.output;
    if (positions.number() < filters->out_channels / 2) return nullptr;
  }
  return std::make_shared<Direct>(node, *filters);
}

}  // namespace onnxrun
