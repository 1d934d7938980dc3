#include "kernels/native/channelwise.h"

#include <algorithm>
#include <array>

#include "kernels/core/threads.h"
#include "kernels/native/convolution.h"
#include "kernels/native/panels.h"

namespace onnxrun {
namespace {

/// Also for groups that are narrower than a vector.
class Depthwise : public TunedConvolution {
 public:
  explicit Depthwise(const ConvolutionFacts& facts)
      : weights_(facts.weights),
        channels_(facts.weights.shape()[0]),
        width_(facts.weights.shape()[1]) {}

  void pack() override { data_ = pack_channelwise(std::exchange(weights_, {})); }

  void add(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
           const Operand& y) const override {
    const Layout layout = channels_last(y.rank());
    const Operand x = routine.read_as(node.in(0), DType::float32, layout);
    add_channelwise(
        routine, width_ == 1 ? "depthwise" : "grouped", conv_window(node), x, y, 0,
        [this, epilogue = Epilogue(node, routine, bias, layout)](const Call& call,
                                                                 const simd::Rows& rows) {
          if (width_ == 1) {
            simd::convolve_depthwise(rows, data_.get(), epilogue.in_registers(call));
          } else {
            simd::convolve_groups(rows, data_.get(), width_, epilogue.in_registers(call));
          }
          epilogue.in_cache(call, rows.y, rows.positions[0].target, rows.count * channels_);
        });
  }

 private:
  Tensor weights_;
  int64_t channels_;
  int64_t width_;

  std::shared_ptr<float> data_;
};

}  // namespace

void add_channelwise(Routine& routine, std::string_view implementation, const Window& window,
                     const Operand& x, const Operand& y, float filler,
                     std::function<void(const Call&, const simd::Rows&)> fold) {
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

std::shared_ptr<float> pack_channelwise(const Tensor& weights) {
  const int64_t channels = weights.shape()[0];
  const int64_t depth = weights.size() / channels;
  std::shared_ptr<float> packed = allocate_floats(weights.size());
  pack_panel({weights.data(), 1, depth, depth / weights.shape()[1]}, depth,
             {.width = channels, .padded_width = channels}, packed.get());
  return packed;
}

std::shared_ptr<TunedConvolution> depthwise_convolution(const ConvolutionFacts& facts) {
  const Shape& shape = facts.weights.shape();
  const int64_t lanes = simd::registers().lanes;
  const bool suits = facts.groups > 1 && shape[0] == facts.groups * shape[1] && shape[1] < lanes &&
                     lanes % shape[1] == 0 && facts.taps() <= most_masked_taps;
  return suits ? std::make_shared<Depthwise>(facts) : nullptr;
}

}  // namespace onnxrun
