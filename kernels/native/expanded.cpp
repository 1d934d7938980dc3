// A depthwise convolution with the pointwise one that widens its input, as mobile networks have
// them. It goes band by band, so that the wide tensor never leaves the cache.
#include <algorithm>
#include <cstring>

#include "kernels/core/threads.h"
#include "kernels/native/channelwise.h"
#include "kernels/native/depthwise.h"

namespace onnxrun {
namespace {

/// A line is what lies at one index of the first spatial axis. Lines are numbered through the
/// batch.
struct Lines {
  int64_t begin = 0;
  int64_t end = 0;
};

class Bands {
 public:
  Bands(const BindContext& node, Routine& routine, Panels expansion, const Place& filters,
        Operand y)
      : x_(routine.read_as(node.in(0), DType::float32, channels_last(y.rank()))),
        y_(std::move(y)),
        expansion_(std::move(expansion)),
        epilogue_(node, routine, node.optional(4), {},
                  node.attributes().required<std::vector<PostOp>>("expansion_epilogue")),
        axis_(conv_window(node)[0]),
        depthwise_(routine, conv_window(node), wide_tensor(), y_, filters,
                   Epilogue(node, routine, node.optional(2), channels_last(y_.rank()))) {
    const double expanding = static_cast<double>(x_.size()) * static_cast<double>(channels());
    routine.flops += 2 * expanding;
    threads_ = threads_worth(expanding);
    const int64_t shared_out = divide_up(y_.shape[0] * y_.shape[2], 2 * threads_);
    band_ = std::clamp<int64_t>(cached_floats / line_size() / axis_.stride, 1,
                                std::min(shared_out, y_.shape[2]));
    const int64_t lines =
        std::min(((band_ - 1) * axis_.stride) + axis_.span().number(), x_.shape[2]);
    buffers_ = routine.temporary(DType::float32, {threads_, round_up(lines * line_size(), 16)});
  }

  void operator()(const Call& call) const {
    const int64_t per_image = divide_up(y_.shape[2], band_);
    std::vector<Lines> held(threads_);
    parallel_tasks(y_.shape[0] * per_image, threads_, [&](int64_t task, Worker worker) {
      const int64_t image = task / per_image;
      const int64_t first = task % per_image * band_;
      const int64_t last = std::min(first + band_, y_.shape[2]) - 1;
      const auto line_at = [&](int64_t offset) {
        return (image * x_.shape[2]) +
               std::clamp<int64_t>(offset - axis_.pad_begin.number(), 0, x_.shape[2]);
      };
      const Lines needed{line_at(first * axis_.stride),
                         line_at((last * axis_.stride) + axis_.span().number())};
      float* buffer = call.at<float>(buffers_.place) + (worker * buffers_.strides[0]);
      expand(call, std::exchange(held[worker], needed), needed, buffer);
      const int64_t top = image * y_.shape[2];
      depthwise_.convolve(call, buffer, needed.begin * line_size(), (top + first) * y_.size(3),
                          (top + last + 1) * y_.size(3));
    });
  }

 private:
  int64_t channels() const { return y_.shape[1]; }
  int64_t line_size() const { return x_.size(3) * channels(); }

  /// The whole of it, which never exists.
  Operand wide_tensor() const {
    Shape shape = x_.shape;
    shape[1] = channels();
    return Operand::dense(DType::float32, shape, channels_last(shape.size()), {});
  }

  void expand(const Call& call, Lines held, Lines needed, float* buffer) const {
    // Neighbouring bands overlap, and moving those lines is cheaper than computing them again.
    // Which lines a thread holds depends on timing, so a line's bits must not depend on that.
    const int64_t kept =
        held.begin <= needed.begin
            ? std::clamp<int64_t>(held.end - needed.begin, 0, needed.end - needed.begin)
            : 0;
    if (kept > 0)
      std::memmove(buffer, buffer + ((needed.begin - held.begin) * line_size()),
                   kept * line_size() * sizeof(float));
    const int64_t pixels = (needed.end - needed.begin - kept) * x_.size(3);
    const float* x = call.at<float>(x_.place) + ((needed.begin + kept) * x_.size(3) * x_.shape[1]);
    float* wide = buffer + (kept * line_size());
    for (const Panel& panel : expansion_.layout.panels) {
      simd::multiply({.x = x,
                      .y = wide + panel.column,
                      .count = pixels,
                      .x_stride = x_.shape[1],
                      .y_stride = channels(),
                      .length = x_.shape[1],
                      .sums_in_order = true},
                     call.at<float>(expansion_.data) + panel.offset, panel.width,
                     epilogue_.in_registers(call, panel.column));
    }
    epilogue_.in_cache(call, wide, 0, pixels * channels());
  }

  Operand x_;
  Operand y_;
  Panels expansion_;
  Epilogue epilogue_;
  WindowAxis axis_;
  DepthwiseWindows depthwise_;
  int64_t threads_;
  int64_t band_;  ///< In lines of the result.
  Operand buffers_;
};

class Expanded : public NativeConvolution {
 public:
  Expanded(const PrepareContext& node, const Filters& depthwise)
      : expansion_(1, node.weights_shape(3)[1], depthwise.groups) {
    prepack(node, 1, channelwise_packing(depthwise));
    prepack(node, 3,
            panel_packing(expansion_, [depth = expansion_.depth](const void* data, int64_t) {
              return MatrixSource{data, 1, depth};
            }));
  }

 private:
  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    const Place filters = packed(node, routine, 1);
    const Place expansion = packed(node, routine, 3);
    routine.add("pointwise + depthwise", Bands(node, routine, {expansion_, expansion}, filters, y));
  }

  PanelLayout expansion_;
};

}  // namespace

Prepared expanded_convolution(const PrepareContext& node) {
  return std::make_shared<Expanded>(node, Filters::of_conv(node).value());
}

}  // namespace onnxrun
