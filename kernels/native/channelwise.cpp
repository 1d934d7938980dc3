#include "kernels/native/channelwise.h"

#include <algorithm>
#include <array>

#include "kernels/core/threads.h"
#include "kernels/native/depthwise.h"

namespace onnxrun {
namespace {

/// Also for groups that are narrower than a vector, and for several filters on each channel.
class Depthwise : public NativeConvolution {
 public:
  Depthwise(const PrepareContext& node, const Filters& filters) : width_(filters.in_channels) {
    prepack(node, 1, channelwise_packing(filters));
  }

 private:
  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    const Layout layout = channels_last(y.rank());
    const Operand x = with_channels(routine, node.in(0), y.shape[1]);
    const Place weights = packed(node, routine, 1);
    const Epilogue epilogue(node, routine, node.optional(2), layout);
    if (width_ == 1)
      return add_depthwise(routine, "depthwise",
                           {{routine, conv_window(node), x, y, weights, epilogue}});
    add_channelwise(
        routine, "grouped", conv_window(node), x, y, 0,
        [=, width = width_](const Call& call, const simd::Rows& rows) {
          simd::convolve_groups(rows, call.at<float>(weights), width, epilogue.in_registers(call));
          epilogue.in_cache(call, rows.y, rows.positions[0].target, rows.count * rows.length);
        });
  }

  /// Channels-last, and with each channel repeated so that there is one for each filter.
  static Operand with_channels(Routine& routine, const Operand& x, int64_t channels) {
    const Layout layout = channels_last(x.rank());
    if (x.shape[1] == channels) return routine.read_as(x, DType::float32, layout);
    Shape shape = x.shape;
    shape[1] = channels;
    Operand repeated = routine.temporary(DType::float32, shape, layout);
    routine.copy(x.unsqueezed(2), repeated.split(1, channels / x.shape[1]));
    return repeated;
  }

  int64_t width_;
};

}  // namespace

void add_channelwise(Routine& routine, std::string_view implementation, Window window, Operand x,
                     const Operand& y, float filler,
                     std::function<void(const Call&, const simd::Rows&)> fold) {
  if (tap_count(window) > most_masked_taps)
    x = with_real_padding(routine, x, window, channels_last(x.rank()), filler);
  const int64_t channels = x.shape[1];
  const Place padding =
      routine.constant(Tensor::of({channels}, std::vector(channels, filler))).place;
  routine.add(implementation, [=, windows = WindowIterator(window, x, y),
                               fold = std::move(fold)](const Call& call) {
    const auto taps = std::ssize(windows.tap_offsets());
    parallel_for(windows.size(), channels * (1 + (taps / 4)), [&](int64_t begin, int64_t end) {
      std::array<simd::Position, channelwise_block> positions;
      for (int64_t first = begin; first < end; first += channelwise_block) {
        const int64_t count = std::min(channelwise_block, end - first);
        windows.positions(first, count, positions.data());
        fold(call, {.x = call.at<float>(x.place),
                    .y = call.at<float>(y.place),
                    .count = count,
                    .positions = positions.data(),
                    .tap_offsets = windows.tap_offsets().data(),
                    .taps = taps,
                    .length = channels,
                    .padding = call.at<float>(padding)});
      }
    });
  });
}

Packing channelwise_packing(const Filters& filters) {
  const int64_t channels = filters.groups * filters.out_channels;
  const int64_t depth = filters.in_channels * filters.taps;
  return {DType::float32, channels * depth * int64_t{sizeof(float)},
          [=, taps = filters.taps](const void* from, std::byte* to) {
            pack_panel({from, 1, depth, taps}, depth, {.width = channels, .padded_width = channels},
                       reinterpret_cast<float*>(to));
          }};
}

Prepared depthwise_convolution(const PrepareContext& node) {
  const auto filters = Filters::of_conv(node);
  return filters && filters->is_channelwise() ? std::make_shared<Depthwise>(node, *filters)
                                              : nullptr;
}

}  // namespace onnxrun
