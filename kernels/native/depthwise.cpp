#include "kernels/native/depthwise.h"

#include "kernels/simd/sliding.h"

namespace onnxrun {

DepthwiseWindows::DepthwiseWindows(Routine& routine, Window window, Operand x, Operand y,
                                   const Place& weights, Epilogue epilogue)
    : taps_(tap_count(window)),
      x_(std::move(x)),
      y_(std::move(y)),
      weights_(weights),
      epilogue_(std::move(epilogue)) {
  if (window.back().dilation == 1 && window.back().stride <= 2) {
    for (const WindowAxis& axis : window)
      axes_.push_back({axis.kernel.number(), axis.stride, axis.dilation, axis.pad_begin.number()});
    return;
  }
  if (taps_ > most_masked_taps)
    x_ = with_real_padding(routine, x_, window, channels_last(x_.rank()));
  windows_.emplace(window, x_, y_);
  zeros_ = routine.constant(Tensor(DType::float32, {y_.shape[1]})).place;
}

void DepthwiseWindows::convolve_share(const Call& call, int64_t share, int64_t shares) const {
  const int64_t positions = y_.size() / y_.shape[1];
  const int64_t unit = positions / y_.shape.back() >= shares ? y_.shape.back() : 8;
  const auto edge = [&](int64_t at) {
    return std::min(divide_up(positions, unit) * at / shares * unit, positions);
  };
  convolve(call, call.at<float>(x_.place), 0, edge(share), edge(share + 1));
}

void DepthwiseWindows::convolve(const Call& call, const float* x, int64_t origin, int64_t begin,
                                int64_t end) const {
  if (!windows_) return slide(call, x, origin, begin, end);
  std::array<simd::Position, channelwise_block> positions;
  float* y = call.at<float>(y_.place);
  for (int64_t count = 0; begin < end; begin += count) {
    count = std::min(channelwise_block, end - begin);
    windows_->positions(begin, count, positions.data());
    for (int64_t i = 0; i < count; ++i) positions[i].source -= origin;
    simd::convolve_depthwise({.x = x,
                              .y = y,
                              .count = count,
                              .positions = positions.data(),
                              .tap_offsets = windows_->tap_offsets().data(),
                              .taps = std::ssize(windows_->tap_offsets()),
                              .length = y_.shape[1],
                              .padding = call.at<float>(zeros_)},
                             call.at<float>(weights_), epilogue_.in_registers(call));
    epilogue_.in_cache(call, y, positions[0].target, count * y_.shape[1]);
  }
}

void DepthwiseWindows::slide(const Call& call, const float* x, int64_t origin, int64_t begin,
                             int64_t end) const {
  const int64_t channels = y_.shape[1];
  const int64_t width = y_.shape.back();
  // So many results stay cached until the rest of the epilogue is applied.
  const int64_t longest = round_up(divide_up(4096, channels), 8);
  const Axis& last = axes_.back();
  float* y = call.at<float>(y_.place);
  std::vector<simd::Term> rows;
  std::vector<simd::Term> inner;
  for (int64_t count = 0; begin < end; begin += count) {
    const int64_t column = begin % width;
    count = std::min({longest, width - column, end - begin});
    int64_t target = column * y_.strides.back();
    int64_t rest = begin / width;
    rows.assign(1, {-origin, 0});
    for (int64_t i = std::ssize(axes_) - 2, taps = last.kernel; i >= 0; taps *= axes_[i--].kernel) {
      const auto [kernel, stride, dilation, pad] = axes_[i];
      const int64_t at = rest % y_.shape[i + 2];
      rest /= y_.shape[i + 2];
      target += at * y_.strides[i + 2];
      inner.swap(rows);
      rows.clear();
      for (int64_t k = 0, read = (at * stride) - pad; k < kernel; ++k, read += dilation) {
        if (read < 0 || read >= x_.shape[i + 2]) continue;
        for (const auto [source, weight] : inner)
          rows.push_back({source + (read * x_.strides[i + 2]), weight + (k * taps * channels)});
      }
    }
    for (simd::Term& row : rows) row.source += rest * x_.strides[0];
    target += rest * y_.strides[0];
    // The loop goes on to whole groups of results, but memory may end where these stop reading.
    const int64_t end_read = ((column + count - 1) * last.stride) + last.kernel - last.pad;
    simd::convolve_depthwise(
        {x, call.at<float>(weights_), rows, channels, std::min(x_.shape.back(), end_read),
         last.kernel, last.stride, last.pad - (column * last.stride), y + target, y_.strides.back(),
         count},
        epilogue_.in_registers(call, 0, target));
    epilogue_.in_cache(call, y, target, count * channels);
  }
}

void add_depthwise(Routine& routine, std::string_view implementation,
                   std::vector<DepthwiseWindows> parts) {
  int64_t cost = 0;
  for (const DepthwiseWindows& part : parts) cost += part.cost();
  const int64_t threads = std::clamp<int64_t>(cost / elements_per_thread, 1, thread_count());
  const int64_t shares = round_up(divide_up(cost, 2 * cached_floats), threads);
  routine.add(implementation, [=, parts = std::move(parts)](const Call& call) {
    parallel_tasks(shares, threads, [&](int64_t share, Worker) {
      for (const DepthwiseWindows& part : parts) part.convolve_share(call, share, shares);
    });
  });
}

}  // namespace onnxrun
