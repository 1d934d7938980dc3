#include "kernels/tuned/channelwise.h"

#include <algorithm>
#include <array>

#include "kernels/threads.h"
#include "kernels/tuned/convolution.h"
#include "kernels/tuned/panels.h"

namespace onnxrun {
namespace {

class Depthwise : public TunedConvolution {
 public:
  explicit Depthwise(const ConvolutionFacts& facts)
      : weights_(facts.weights), channels_(facts.groups), taps_(facts.taps()) {}

  void pack() override {
    data_ = allocate_floats(taps_ * channels_);
    pack_panel({weights_.data(), 1, taps_}, taps_, {.width = channels_, .padded_width = channels_},
               data_.get());
    weights_ = {};
  }

  void add(const Site& site, Routine& routine, const std::optional<Operand>& bias,
           const Operand& y) const override {
    const Layout layout = channels_last(y.rank());
    const Operand x = routine.read_as(site.in(0), DType::float32, layout);
    add_channelwise(routine, "depthwise", conv_window(site), x, y, 0,
                    [this, finisher = Finisher(site, routine, bias, layout)](
                        const Call& call, const simd::Rows& rows) {
                      simd::convolve_depthwise(rows, data_.get(), finisher.in_registers(call));
                      finisher.apply_later_steps(call, rows.y, rows.positions[0].target,
                                                 rows.count * channels_);
                    });
  }

 private:
  Tensor weights_;
  int64_t channels_;
  int64_t taps_;
  std::shared_ptr<float> data_;
};

}  // namespace

void add_channelwise(Routine& routine, std::string_view implementation, const Window& window,
                     const Operand& x, const Operand& y, float filler,
                     std::function<void(const Call&, const simd::Rows&)> fold) {
  constexpr int64_t most_positions = 64;
  const int64_t channels = x.shape[1];
  // A block's results are still in the first-level cache when later steps come to them.
  const int64_t block = std::clamp<int64_t>(round_up(2048 / channels, 4), 4, most_positions);
  const Place padding =
      routine.constant(Tensor::of({channels}, std::vector(channels, filler))).place;
  routine.add(
      implementation, [=, walk = Walk(window, x, y), fold = std::move(fold)](const Call& call) {
        const auto taps = std::ssize(walk.tap_offsets());
        parallel_for(walk.size(), channels * (1 + (taps / 4)), [&](int64_t begin, int64_t end) {
          std::array<simd::Position, most_positions> positions;
          for (int64_t first = begin; first < end; first += block) {
            const int64_t count = std::min(block, end - first);
            walk.positions(first, count, positions.data());
            fold(call, {.x = call.at<float>(x.place),
                        .y = call.at<float>(y.place),
                        .count = count,
                        .positions = positions.data(),
                        .tap_offsets = walk.tap_offsets().data(),
                        .taps = taps,
                        .length = channels,
                        .padding = call.at<float>(padding)});
          }
        });
      });
}

std::shared_ptr<TunedConvolution> depthwise_convolution(const ConvolutionFacts& facts) {
  const Shape& shape = facts.weights.shape();
  const bool suits = facts.groups > 1 && shape[0] == facts.groups && shape[1] == 1 &&
                     facts.taps() <= most_masked_taps;
  return suits ? std::make_shared<Depthwise>(facts) : nullptr;
}

}  // namespace onnxrun
