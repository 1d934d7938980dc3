// ConvTranspose as ordinary convolutions, each of which writes some of the positions of the result.
#include <numeric>

#include "graph/core/index.h"
#include "graph/core/rounding.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/native/depthwise.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

/// From [count, rows, columns] to [count, columns, rows].
std::vector<float> transposed_weights(const void* given, int64_t count, int64_t rows,
                                      int64_t columns) {
  std::vector<float> result(count * rows * columns);
  for (int64_t at = 0; at < std::ssize(result); at += rows * columns)
    simd::transpose(MatrixSource{given}.advanced(at).data, columns, &result[at], rows, rows,
                    columns);
  return result;
}

/// For windows that do not overlap. Each row of the window is a product of its own, which writes
/// those pixels of every window.
class Upsampling : public NativeConvolution {
 public:
  Upsampling(const PrepareContext& node, const Filters& filters)
      : NativeConvolution(true),
        row_taps_(filters.window.back().stride),
        layout_(PanelLayout::in_runs(
            filters.taps / row_taps_, 1, filters.in_channels, row_taps_ * filters.out_channels,
            filters.allows_int16 &&
                int16_pays(filters.in_channels, filters.taps * filters.out_channels))) {
    prepack(node, 1,
            {DType::float32, layout_.size * int64_t{sizeof(float)},
             [this, filters](const void* from, std::byte* to) {
               const int64_t size = filters.taps * filters.out_channels;
               const std::vector<float> by_tap = transposed_weights(
                   from, filters.in_channels, filters.out_channels, filters.taps);
               for_each_panel(layout_, [&](const Panel& panel) {
                 layout_.fill(panel, to, [&](float* floats) {
                   pack_panel({&by_tap[panel.group * layout_.columns], size, 1},
                              filters.in_channels, panel, floats);
                 });
               });
             }});
  }

 private:
  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    const Operand x = routine.read_as(node.in(0), DType::float32, channels_last(y.rank()));
    const Window window = conv_transpose_window(node);
    Operand corners = y;
    for (size_t i = 0; i < window.size(); ++i)
      corners = corners.sliced(i + 2, 0, x.shape[i + 2], window[i].stride);
    ProductRows rows{.count = x.size() / x.shape[1],
                     .windows = WindowIterator(Window(window.size(), {.kernel = 1}), x, corners),
                     .groups = {}};
    const std::vector<int64_t> offsets = WindowIterator(window, y, x).tap_offsets();
    for (size_t tap = 0; tap < offsets.size(); tap += row_taps_)
      rows.groups.push_back({0, offsets[tap], 0});
    std::optional<Operand> bias = node.optional(2);
    if (bias) bias = bias->broadcast_to({row_taps_, y.shape[1]});
    const Place weights = packed(node, routine, 1);
    add_panel_product(routine, "upsampling", x.place, weights,
                      {layout_, std::move(rows), y.place, Epilogue(routine, bias)});
    add_epilogue(routine, node, y);
  }

  int64_t row_taps_;
  PanelLayout layout_;
};

/// Along an axis, tap k of input i lands on i * stride + k * dilation. So the taps that are this
/// far apart land on the same positions: those of one phase, which are `stride` apart.
int64_t tap_period(const WindowAxis& axis) {
  return axis.stride / std::gcd(axis.stride, axis.dilation);
}

/// Each phase of the result is a convolution of stride 1 with some of the taps, in reverse order.
/// So no product is wasted on the zeros between the inputs, and each result is written once.
class ByPhases : public NativeConvolution {
 public:
  ByPhases(const PrepareContext& node, const Filters& filters)
      : NativeConvolution(true),
        merged_phases_(phases_to_merge(filters)),
        filters_(filters),
        is_depthwise_(filters.groups > 1 && filters.in_channels == 1 && filters.out_channels == 1) {
    filters_.window.back().kernel = floor_div(filters.window.back().kernel, merged_phases_);
    filters_.window.back().stride /= merged_phases_;
    filters_.out_channels *= merged_phases_;
    filters_.taps /= merged_phases_;
    Shape counts;
    for (const WindowAxis& axis : filters_.window)
      counts.push_back(std::min(axis.kernel.number(), tap_period(axis)));
    int64_t size = 0;
    Shape first(counts.size(), 0);
    do {
      const Phase& phase = phases_.emplace_back(first, taps_from(first), size);
      size += round_up(
          is_depthwise_ ? std::ssize(phase.taps) * filters.groups : layout_of(phase).size, 16);
    } while (next_index(first, counts));
    prepack(
        node, 1,
        {DType::float32, size * int64_t{sizeof(float)}, [this](const void* from, std::byte* to) {
           // From [in, out, taps, phases] to [in, phases, out, taps].
           const std::vector<float> merged = transposed_weights(
               from, merged_phases_ > 1 ? filters_.in_channels : 0,
               filters_.out_channels * filters_.taps / merged_phases_, merged_phases_);
           for (const Phase& phase : phases_)
             pack_phase(phase, {merged_phases_ > 1 ? merged.data() : from},
                        reinterpret_cast<float*>(to) + phase.offset);
         }});
  }

 private:
  struct Phase {
    /// Along each axis.
    Shape first_tap;
    /// Their numbers in the weights, last first.
    Shape taps;
    /// Of its packed weights, in elements.
    int64_t offset;
  };

  /// Few filters would leave lanes idle. But the phases of the last axis lie side by side in the
  /// result, and so can be further filters of a ConvTranspose whose stride there is 1.
  static int64_t phases_to_merge(const Filters& filters) {
    const WindowAxis& last = filters.window.back();
    const bool pays = filters.groups == 1 && filters.out_channels < simd::registers().lanes;
    return pays && last.dilation == 1 && last.kernel.number() % last.stride == 0 ? last.stride : 1;
  }

  Shape taps_from(const Shape& first) const {
    Shape taps = {0};
    for (size_t i = 0; const WindowAxis& axis : filters_.window) {
      for (const int64_t outer : std::exchange(taps, {})) {
        for (int64_t k = first[i]; k < axis.kernel.number(); k += tap_period(axis))
          taps.push_back((outer * axis.kernel.number()) + k);
      }
      ++i;
    }
    std::ranges::reverse(taps);
    return taps;
  }

  PanelLayout layout_of(const Phase& phase) const {
    return PanelLayout::in_runs(filters_.groups, std::ssize(phase.taps), filters_.in_channels,
                                filters_.out_channels, filters_.taps_take_int16());
  }

  void pack_phase(const Phase& phase, const MatrixSource& weights, float* to) const {
    const auto& [window, groups, in_channels, out_channels, taps, may_be_int16] = filters_;
    const auto pack = [&](const Panel& panel, float* next) {
      for (const int64_t tap : phase.taps) {
        const void* matrix =
            weights.advanced((panel.group * in_channels * out_channels * taps) + tap).data;
        pack_panel({matrix, out_channels * taps, taps}, in_channels, panel, next);
        next += in_channels * panel.padded_width;
      }
    };
    if (is_depthwise_) return pack({.width = groups, .padded_width = groups}, to);
    const PanelLayout layout = layout_of(phase);
    for_each_panel(layout, [&](const Panel& panel) {
      layout.fill(panel, to, [&](float* floats) { pack(panel, floats); });
    });
  }

  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    Window window = conv_transpose_window(node);
    if (merged_phases_ == 1) {
      add_phases(node, routine, window, node.optional(2), y);
      return add_epilogue(routine, node, y);
    }
    WindowAxis& last = window.back();
    const int64_t skipped = last.pad_begin.number() % merged_phases_;
    last = {.kernel = filters_.window.back().kernel,
            .pad_begin = floor_div(last.pad_begin, merged_phases_),
            .output = ceil_div(last.output + skipped, merged_phases_)};
    Shape shape = y.shape;
    shape.back() = last.output.number() * merged_phases_;
    const Layout layout = channels_last(y.rank());
    const Operand wide = routine.temporary(DType::float32, shape, layout);
    shape[1] *= merged_phases_;
    shape.back() /= merged_phases_;
    const Operand bias =
        node.in_or(2, routine, DType::float32, 0).broadcast_to({merged_phases_, y.shape[1]});
    add_phases(node, routine, window, routine.read_as(bias, DType::float32).reshaped({shape[1]}),
               Operand::dense(DType::float32, shape, layout, wide.place));
    routine.copy(wide.sliced(y.rank() - 1, skipped, y.shape.back()), y);
    add_epilogue(routine, node, y);
  }

  void add_phases(const BindContext& node, Routine& routine, const Window& window,
                  const std::optional<Operand>& given_bias, const Operand& y) const {
    const Operand x = routine.read_as(node.in(0), DType::float32, channels_last(y.rank()));
    const Place weights = packed(node, routine, 1);
    const Epilogue bias(routine, given_bias);
    const auto leaves_gaps = [](const WindowAxis& axis) {
      return std::min(axis.kernel.number(), tap_period(axis)) < axis.stride;
    };
    if (std::ranges::any_of(window, leaves_gaps)) fill_with_bias(routine, given_bias, y);
    std::vector<DepthwiseWindows> depthwise;
    for (const Phase& phase : phases_) {
      Window forward;
      Operand positions = y;
      for (size_t i = 0; const WindowAxis& axis : window) {
        // The first tap of input 0 lands on `landing`, which is `lead` positions into the phase.
        const Dim landing = (phase.first_tap[i] * axis.dilation) - axis.pad_begin;
        const Dim start = mod(landing, axis.stride);
        const Dim lead = floor_div(landing, axis.stride);
        WindowAxis& along = forward.emplace_back(
            WindowAxis{.kernel = ceil_div(axis.kernel - phase.first_tap[i], tap_period(axis)),
                       .dilation = axis.dilation * tap_period(axis) / axis.stride,
                       .output = max(ceil_div(axis.output - start, axis.stride), 0)});
        along.pad_begin = lead + along.span() - 1;
        positions = positions.sliced(2 + i++, start.number(), along.output.number(), axis.stride);
      }
      Place own = weights;
      own.offset += phase.offset * ptrdiff_t{sizeof(float)};
      if (positions.size() == 0) continue;
      if (is_depthwise_) {
        depthwise.emplace_back(routine, forward, x, positions, own, bias);
      } else {
        add_phase(routine, phase, forward, x, own, positions, bias);
      }
    }
    if (is_depthwise_) add_depthwise(routine, "depthwise phases", std::move(depthwise));
  }

  void add_phase(Routine& routine, const Phase& phase, Window window, Operand x,
                 const Place& weights, const Operand& y, const Epilogue& bias) const {
    if (tap_count(window) > most_masked_taps)
      x = with_real_padding(routine, x, window, channels_last(x.rank()));
    ProductRows rows{.count = y.size() / y.shape[1], .windows = WindowIterator(window, x, y)};
    rows.run_offsets = rows.windows->tap_offsets();
    for (int64_t group = 1; group < filters_.groups; ++group)
      rows.groups.push_back({group * filters_.in_channels, group * filters_.out_channels,
                             group * filters_.out_channels});
    add_panel_product(routine, "phases", x.place, weights,
                      {layout_of(phase), std::move(rows), y.place, bias});
  }

  int64_t merged_phases_;
  /// After merging.
  Filters filters_;
  bool is_depthwise_;
  std::vector<Phase> phases_;
};

}  // namespace

Prepared upsampling(const PrepareContext& node) {
  const auto tiles = [](const WindowAxis& axis) {
    return axis.kernel == axis.stride && axis.dilation == 1 && axis.pad_begin == 0 &&
           axis.pad_end == 0;
  };
  const auto filters = Filters::of_conv_transpose(node);
  const bool suits = filters && filters->groups == 1 && std::ranges::all_of(filters->window, tiles);
  return suits ? std::make_shared<Upsampling>(node, *filters) : nullptr;
}

Prepared by_phases(const PrepareContext& node) {
  const auto filters = Filters::of_conv_transpose(node);
  return filters ? std::make_shared<ByPhases>(node, *filters) : nullptr;
}

}  // namespace onnxrun
