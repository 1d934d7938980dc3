// Conv and ConvTranspose whose vectors run along the rows, on a padded, row-major copy of a block
// of the input. That is for so few filters that vectors across those would be mostly idle.
#include <algorithm>

#include "graph/core/index.h"
#include "kernels/native/convolution.h"
#include "kernels/simd/simd.h"
#include "kernels/simd/sliding.h"

namespace onnxrun {
namespace {

/// Along one axis, position i of a phase is result i * phases + its number, and each of its taps
/// reads the input at (i + offset) * stride + remainder. A Conv has one phase, and a ConvTranspose
/// the stride 1.
struct PlanarAxis {
  struct Tap {
    int64_t number;
    int64_t offset;
    int64_t remainder;
  };

  PlanarAxis() = default;
  PlanarAxis(const WindowAxis& axis, bool is_transposed)
      : kernel(axis.kernel.number()),
        stride(is_transposed ? 1 : axis.stride),
        phases(is_transposed ? axis.stride : 1) {
    std::vector<int64_t> offsets;
    for (int64_t k = 0; k < kernel; ++k) {
      const Dim reach = (k * axis.dilation) - axis.pad_begin;
      offsets.push_back((is_transposed ? -1 : 1) * floor_div(reach, axis.stride).number());
      phases[mod(reach, std::ssize(phases)).number()].push_back(
          {k, offsets.back(), mod(reach, stride).number()});
    }
    first = std::ranges::min(offsets);
    halo = std::ranges::max(offsets) - first;
  }

  int64_t kernel = 1;
  int64_t stride = 1;
  std::vector<std::vector<Tap>> phases = {{{0, 0, 0}}};
  /// The least offset, and how far the greatest is from it.
  int64_t first = 0;
  int64_t halo = 0;
};

/// A pointwise convolution sees each image as one long row.
Operand with_three_axes(Operand images, bool is_one_row) {
  if (is_one_row) {
    const Layout layout = images.has_layout({}) ? Layout{} : channels_last(3);
    images = Operand::dense(images.type, {images.shape[0], images.shape[1], images.size(2)}, layout,
                            images.place);
  }
  while (images.rank() < 5) images = images.unsqueezed(2);
  return images;
}

class PlanarAction {
 public:
  /// `x` is row-major or channels-last.
  PlanarAction(const BindContext& node, Routine& routine, bool is_transposed, const Window& window,
               const Operand& x, const Operand& y)
      : x_(with_three_axes(x, is_pointwise(window) && x.size(2) == y.size(2))),
        y_(with_three_axes(y, is_pointwise(window) && x.size(2) == y.size(2))),
        weights_(routine.read_as(node.in(1), DType::float32).place),
        bias_(routine
                  .read_as(node.in_or(2, routine, DType::float32, 0).broadcast_to({y.shape[1]}),
                           DType::float32)
                  .place),
        epilogue_(node, routine, std::nullopt, {}),
        groups_(node.attributes().integer("group")),
        in_channels_(x_.shape[1] / groups_),
        out_channels_(y_.shape[1] / groups_),
        threads_(threads_worth(2 * routine.flops)) {
    for (size_t i = 5 - y.rank(); const WindowAxis& axis : window)
      axes_[i++] = {axis, is_transposed};
    choose_blocks();
    const int64_t taps = node.in(1).size(2);
    group_stride_ = in_channels_ * out_channels_ * taps;
    filter_stride_ = is_transposed ? taps : in_channels_ * taps;
    list_terms(is_transposed ? out_channels_ * taps : taps);
    result_stride_ = round_up((block_[1] * extent(2)) + simd::planar_overrun, 16);
    staged_ = routine.temporary(
        DType::float32, {threads_, round_up(staged_size() + extent(2) + simd::planar_overrun, 16)});
    results_ =
        routine.temporary(DType::float32, {threads_, phases(2), filters_at_once(), result_stride_});
  }

  void operator()(const Call& call) const {
    parallel_tasks(y_.shape[0] * groups_ * blocks(0) * blocks(1) * blocks(2), threads_,
                   [&](int64_t task, Worker worker) {
                     Corner corner;
                     for (const size_t i : {2, 1, 0}) {
                       corner.at[i] = task % blocks(i) * block_[i];
                       task /= blocks(i);
                     }
                     corner.group = task % groups_;
                     corner.image = task / groups_;
                     float* staged = call.at<float>(staged_.place) + (worker * staged_.strides[0]);
                     stage(call, corner, staged);
                     for (int64_t first = 0; first < out_channels_; first += filters_at_once())
                       convolve(call, corner, first, staged,
                                call.at<float>(results_.place) + (worker * results_.strides[0]));
                   });
  }

 private:
  struct Corner {
    int64_t image;
    int64_t group;
    std::array<int64_t, 3> at;
  };

  int64_t phases(size_t i) const { return std::ssize(axes_[i].phases); }
  int64_t positions(size_t i) const { return divide_up(y_.shape[i + 2], phases(i)); }
  int64_t blocks(size_t i) const { return divide_up(positions(i), block_[i]); }
  int64_t extent(size_t i) const { return block_[i] + axes_[i].halo; }
  /// Only the last axis has a stride. Each remainder by it counts as a channel.
  int64_t staged_channels() const { return in_channels_ * axes_[2].stride; }
  int64_t filters_at_once() const { return std::min(out_channels_, simd::most_planar_filters); }
  /// An odd number of cache lines keeps the channels out of each other's sets.
  int64_t channel_stride() const { return round_up(extent(0) * extent(1) * extent(2), 32) + 16; }
  int64_t staged_size() const { return staged_channels() * channel_stride(); }

  /// Halves the blocks where that adds the least to their halos, until they stay cached and there
  /// are enough for the threads.
  void choose_blocks() {
    for (size_t i = 0; i < 3; ++i) block_[i] = positions(i);
    const auto is_too_large = [&] {
      return std::max(staged_size(), block_[1] * extent(2) * phases(2) * filters_at_once()) >
                 2 * cached_floats ||
             y_.shape[0] * groups_ * blocks(0) * blocks(1) * blocks(2) < 4 * (threads_ - 1);
    };
    // A plane of the result should also fill some tiles of the inner loop.
    const auto slack = [&](size_t i) {
      const bool is_least =
          block_[i] == 1 || (i > 0 && block_[1] * block_[2] <= 2 * simd::planar_overrun);
      return is_least ? 0
                      : static_cast<double>(block_[i]) /
                            static_cast<double>(axes_[i].halo + std::array{0.25, 1.0, 32.0}[i]);
    };
    while (is_too_large()) {
      const size_t widest = std::ranges::max({size_t{0}, size_t{1}, size_t{2}}, {}, slack);
      if (slack(widest) == 0) break;
      block_[widest] = divide_up(block_[widest], 2);
    }
  }

  void list_terms(int64_t weights_per_channel) {
    const auto& [deep, high, wide] = axes_;
    Shape phase(3, 0);
    do {
      std::vector<simd::Term>& terms = terms_.emplace_back();
      for (int64_t channel = 0; channel < in_channels_; ++channel) {
        for (const PlanarAxis::Tap& plane : deep.phases[phase[0]]) {
          for (const PlanarAxis::Tap& row : high.phases[phase[1]]) {
            const int64_t line =
                ((plane.offset - deep.first) * extent(1)) + row.offset - high.first;
            const int64_t taps = ((plane.number * high.kernel) + row.number) * wide.kernel;
            for (const auto [number, offset, remainder] : wide.phases[phase[2]])
              terms.push_back({(((channel * wide.stride) + remainder) * channel_stride()) +
                                   (line * extent(2)) + offset - wide.first,
                               (channel * weights_per_channel) + taps + number});
          }
        }
      }
    } while (next_index(phase, Shape{phases(0), phases(1), phases(2)}));
  }

  void stage(const Call& call, const Corner& corner, float* to) const {
    const float* x = call.at<float>(x_.place) + (corner.image * x_.strides[0]) +
                     (corner.group * in_channels_ * x_.strides[1]);
    // It reads in the order of memory: row-major channels one by one, and the others together.
    const int64_t together = x_.strides[4] == 1 ? 1 : in_channels_;
    for (int64_t c = 0; c < in_channels_; c += together)
      stage_channels(x + (c * x_.strides[1]), together, corner,
                     to + (c * axes_[2].stride * channel_stride()));
    // What is computed beyond the block is dropped, but stray subnormals there would be slow.
    for (int64_t c = 0; c < staged_channels(); ++c)
      std::fill(to + (c * channel_stride()) + (extent(0) * extent(1) * extent(2)),
                to + ((c + 1) * channel_stride()), 0);
    std::fill(to + staged_size(), to + staged_.strides[0], 0);
  }

  /// With a stride, the input is row-major.
  void stage_channels(const float* x, int64_t channels, const Corner& corner, float* to) const {
    const int64_t origin = corner.at[2] + axes_[2].first;
    const int64_t step = axes_[2].stride;
    const int64_t left = std::clamp<int64_t>(-origin, 0, extent(2));
    const int64_t right = std::clamp((x_.shape[4] / step) - origin, left, extent(2));
    // The row may end within a last step.
    const int64_t rest =
        right < extent(2) && origin + right == x_.shape[4] / step ? x_.shape[4] % step : 0;
    const int64_t stride = channel_stride();
    channels *= step;
    for (int64_t line = 0; line < extent(0) * extent(1); ++line, to += extent(2)) {
      const int64_t plane = corner.at[0] + axes_[0].first + (line / extent(1));
      const int64_t row = corner.at[1] + axes_[1].first + (line % extent(1));
      const bool is_inside = plane >= 0 && plane < x_.shape[2] && row >= 0 && row < x_.shape[3];
      const int64_t count = is_inside ? right - left : 0;
      for (int64_t c = 0; count < extent(2) && c < channels; ++c) {
        std::fill_n(to + (c * stride), left, 0);
        std::fill(to + (c * stride) + left + count, to + (c * stride) + extent(2), 0);
      }
      if (!is_inside || count + rest == 0) continue;
      const int64_t pixel = step * x_.strides[4];
      const float* from =
          x + (plane * x_.strides[2]) + (row * x_.strides[3]) + ((origin + left) * pixel);
      pixel == 1 ? static_cast<void>(std::copy_n(from, count, to + left))
                 : simd::transpose(from, pixel, to + left, stride, count, channels);
      for (int64_t c = 0; c < rest; ++c) to[(c * stride) + right] = from[(count * pixel) + c];
    }
  }

  /// With some filters of the group, from `first` on.
  void convolve(const Call& call, const Corner& corner, int64_t first, const float* staged,
                float* results) const {
    const int64_t channel = (corner.group * out_channels_) + first;
    const int64_t rows = std::min(block_[1], positions(1) - corner.at[1]);
    const int64_t left = corner.at[2] * phases(2);
    const int64_t width = std::min(block_[2] * phases(2), y_.shape[4] - left);
    simd::PlanarFilters filters{
        call.at<float>(weights_) + (corner.group * group_stride_) + (first * filter_stride_),
        filter_stride_, std::min(filters_at_once(), out_channels_ - first),
        call.at<float>(bias_) + channel};
    const int64_t first_plane = corner.at[0] * phases(0);
    const int64_t planes = std::min(block_[0] * phases(0), y_.shape[2] - first_plane);
    for (int64_t i = 0; i < planes * phases(1); ++i) {
      const int64_t plane = i / phases(1);
      for (int64_t phase = 0; phase < phases(2); ++phase) {
        filters.terms = terms_[(i % (phases(0) * phases(1)) * phases(2)) + phase];
        simd::convolve_planes(staged + (plane / phases(0) * extent(1) * extent(2)), filters,
                              results + (phase * results_.strides[1]), result_stride_,
                              ((rows - 1) * extent(2)) + block_[2]);
      }
      for (int64_t f = 0; f < filters.count; ++f) {
        const int64_t offset = (corner.image * y_.strides[0]) + ((channel + f) * y_.strides[1]) +
                               ((first_plane + plane) * y_.strides[2]) + left;
        for (int64_t line = 0, row = (corner.at[1] * phases(1)) + (i % phases(1));
             line < rows && row < y_.shape[3]; ++line, row += phases(1))
          write_row(call, results + (f * result_stride_) + (line * extent(2)),
                    offset + (row * y_.strides[3]), width);
      }
    }
  }

  /// Interleaves the phases of the last axis.
  void write_row(const Call& call, const float* from, int64_t offset, int64_t count) const {
    float* y = call.at<float>(y_.place);
    const int64_t whole = count / phases(2);
    phases(2) == 1
        ? static_cast<void>(std::copy_n(from, count, y + offset))
        : simd::transpose(from, results_.strides[1], y + offset, phases(2), phases(2), whole);
    for (int64_t phase = 0; phase < count % phases(2); ++phase)
      y[offset + (whole * phases(2)) + phase] = from[(phase * results_.strides[1]) + whole];
    epilogue_.apply_all(call, y, 0, offset, count);
  }

  Operand x_;
  Operand y_;
  Place weights_;
  Place bias_;
  Epilogue epilogue_;
  int64_t groups_;
  /// Of one group.
  int64_t in_channels_;
  int64_t out_channels_;
  int64_t threads_;
  std::array<PlanarAxis, 3> axes_;
  /// In positions of a phase.
  std::array<int64_t, 3> block_{};
  /// For each combination of phases.
  std::vector<std::vector<simd::Term>> terms_;
  /// In the weights.
  int64_t group_stride_;
  int64_t filter_stride_;
  int64_t result_stride_;
  Operand staged_;
  Operand results_;
};

class Planar : public Implementation {
 public:
  explicit Planar(bool is_transposed) : is_transposed_(is_transposed) {}

  void bind(const BindContext& node, Routine& routine) const override {
    routine.flops = convolution_flops(node, is_transposed_);
    const Window window = is_transposed_ ? conv_transpose_window(node) : conv_window(node);
    const Operand x =
        routine.read_as(node.in(0), DType::float32,
                        node.in(0).has_layout({}) || (!is_transposed_ && window.back().stride > 1)
                            ? Layout{}
                            : channels_last(node.rank(0)));
    routine.write_as(node.out(), DType::float32, {}, [&](const Operand& y) {
      routine.add("planar", PlanarAction(node, routine, is_transposed_, window, x, y));
    });
  }

  bool takes_any_layout() const override { return true; }
  bool gives_row_major() const override { return true; }

 private:
  bool is_transposed_;
};

Prepared planar(const PrepareContext& node, const std::optional<Filters>& filters,
                bool is_transposed) {
  if (!filters) return nullptr;
  // A block holds what lies between the taps too, and a ConvTranspose has terms for each phase.
  for (const WindowAxis& axis : filters->window) {
    const int64_t longest_stride =
        is_transposed ? 8 : (&axis == &filters->window.back() ? 1024 : 1);
    if (axis.dilation > 8 || axis.stride > std::min(longest_stride, axis.kernel.number()))
      return nullptr;
  }
  // Such sums are so short that reordering the result would take longer.
  const bool ends_graph = node.makes_output() && filters->groups * filters->in_channels <= 4 &&
                          filters->in_channels * filters->taps <= 64;
  return filters->are_few() || ends_graph ? std::make_shared<Planar>(is_transposed) : nullptr;
}

}  // namespace

Prepared planar_convolution(const PrepareContext& node) {
  return planar(node, Filters::of_conv(node), false);
}

Prepared planar_conv_transpose(const PrepareContext& node) {
  return planar(node, Filters::of_conv_transpose(node), true);
}

}  // namespace onnxrun
