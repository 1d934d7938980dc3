#include "kernels/native/winograd_plan.h"

#include <cstring>
#include <numeric>

#include "kernels/simd/sliding.h"

namespace onnxrun {
namespace {

using Extents = std::array<int64_t, 3>;

/// By how much a scheme multiplies the variance of rounding errors, on random data.
double noise_of(const simd::Scheme& scheme) {
  const auto energy = [](const auto& row) {
    return std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  };
  double sum = 0;
  for (int point = 0; point < scheme.points; ++point) {
    for (const auto& row : scheme.output)
      sum += row[point] * row[point] * energy(scheme.filter[point]) * energy(scheme.input[point]);
  }
  return sum / scheme.tile / scheme.kernel;
}

/// Whether its rounding errors and its filters stay within bounds.
bool is_affordable(const WinogradPlan& plan, const Filters& filters) {
  static const double most_noise = 2 * std::pow(noise_of({4, 3}), 3);
  // A stride leaves less to gain.
  const int64_t most_growth = plan.axes[2].stride > 1 ? 2 : 4;
  constexpr int64_t free_floats = 9 << 18;
  double noise = 1;
  for (const WinogradAxis& axis : plan.axes) noise *= noise_of(*axis.scheme);
  // In int16, the variance also grows with the length of a block. This allows an error of 1e-3.
  constexpr double most_int16_noise = 12000;
  const int64_t block = divide_up(plan.in_channels, simd::int16_blocks(plan.in_channels));
  if (plan.is_int16 && noise * static_cast<double>(block) > most_int16_noise) return false;
  return noise <= most_noise &&
         plan.points() * plan.depth() * plan.columns() <=
             std::max(most_growth * filters.taps * filters.in_channels * filters.out_channels,
                      free_floats);
}

/// The sizes of one image of the result. For those that vary, it goes by what is usual: the more
/// channels a layer has, the smaller its images.
Extents usual_sizes(const Filters& filters) {
  const int64_t room = std::array{1 << 16, 1 << 12, 1 << 10}[filters.window.size() - 1];
  const int64_t guess = round_up(std::max<int64_t>(room / filters.out_channels, 5), 4);
  Extents sizes = {1, 1, 1};
  for (size_t i = 3 - filters.window.size(); const WindowAxis& axis : filters.window)
    sizes[i++] =
        axis.output.is_number() ? std::clamp<int64_t>(axis.output.number(), 1, 1 << 16) : guess;
  return sizes;
}

/// In multiply-adds of whole vectors.
double cost_of(const WinogradPlan& plan, const Extents& sizes) {
  // For each vector that a transform writes or reads, that a product makes, and of the filters.
  // The last is more than fetching takes, since larger filters cost memory and loading time too.
  constexpr double transforming = 3;
  constexpr double finishing = 8;
  constexpr double fetching = 20;
  const int64_t lanes = simd::registers().lanes;
  const auto vectors = [&](int64_t count) { return static_cast<double>(divide_up(count, lanes)); };
  const auto& [deep, high, wide] = plan.axes;
  double pixels_read = 1;
  double pixels_made = 1;
  for (size_t i = 0; i < 3; ++i) {
    pixels_read *= static_cast<double>(plan.axes[i].extent(divide_up(sizes[i], plan.axes[i].tile)));
    pixels_made *= static_cast<double>(round_up(sizes[i], plan.axes[i].tile));
  }
  double moved = 0;
  for (size_t i = 0; i < 3; ++i) {
    const WinogradAxis& axis = plan.axes[i];
    const int64_t tiles = divide_up(sizes[i], axis.tile);
    pixels_read *= static_cast<double>(axis.lines(tiles) * axis.points()) /
                   static_cast<double>(axis.extent(tiles));
    pixels_made *= static_cast<double>(axis.points()) / static_cast<double>(axis.tile);
    if (&axis == &wide && !wide.is_direct()) {
      moved +=
          (pixels_read * vectors(plan.in_channels)) + (pixels_made * vectors(plan.out_channels));
    } else if (plan.points() > 1 && (&axis == &high || !axis.is_direct())) {
      moved += ((pixels_read * static_cast<double>(plan.in_channels)) +
                (pixels_made * static_cast<double>(plan.out_channels))) /
               static_cast<double>(lanes);
    }
  }
  // Floats stay in the registers from tap to tap, where int16 adds each tap's share in memory.
  constexpr double further_tap = 5;
  const double depth = plan.is_int16 ? (static_cast<double>(plan.taps()) *
                                        (int16_product_cost(plan.in_channels) + further_tap)) -
                                           further_tap
                                     : static_cast<double>(plan.depth());
  const double converting = plan.is_int16 ? int16_conversion_cost(plan.in_channels) : 0;
  return (transforming * moved) + (converting * pixels_read) +
         (vectors(plan.columns()) * ((pixels_made * (depth + finishing)) +
                                     (fetching * static_cast<double>(plan.points()) * depth)));
}

/// The share of its taps that the direct convolution computes. It skips planes in the padding.
double share_inside(const Filters& filters, int64_t depth) {
  const WindowAxis& axis = filters.window[0];
  if (filters.window.size() < 3 || !axis.pad_begin.is_number() || axis.stride * axis.dilation > 1)
    return 1;
  const auto kernel = static_cast<double>(axis.kernel.number());
  const double pad = std::min(static_cast<double>(axis.pad_begin.number()), (kernel - 1) / 2);
  return std::max(1 - (pad * (pad + 1) / kernel / static_cast<double>(depth)), 1 / kernel);
}

std::vector<WinogradAxis> options_for(const WinogradAxis& direct, int64_t most_merged) {
  std::vector<WinogradAxis> options;
  for (int64_t tile = 1; tile <= most_merged; ++tile) options.emplace_back(direct).tile = tile;
  for (const simd::Scheme& scheme : std::span(simd::schemes).subspan(1)) {
    if (scheme.kernel == direct.kernel && scheme.stride == direct.stride && direct.dilation == 1)
      options.push_back({&scheme, scheme.tile, direct.kernel, direct.stride});
  }
  return options;
}

/// Among the plans in the precision of the direct one, with its cost.
std::pair<WinogradPlan, double> cheapest_from(const WinogradPlan& direct, const Filters& filters) {
  const Extents sizes = usual_sizes(filters);
  const int64_t most_merged = std::max<int64_t>(simd::registers().lanes / filters.out_channels, 1);
  std::pair best(direct, share_inside(filters, sizes[0]) * cost_of(direct, sizes));
  // The direct convolution is more exact, and so wins a near tie.
  double least = 0.85 * best.second;
  for (const WinogradAxis& deep : options_for(direct.axes[0], 1)) {
    for (const WinogradAxis& high : options_for(direct.axes[1], 1)) {
      for (const WinogradAxis& wide : options_for(direct.axes[2], most_merged)) {
        WinogradPlan plan = direct;
        plan.axes = {deep, high, wide};
        const double cost = cost_of(plan, sizes);
        if (cost < least && plan.points() > 1 && is_affordable(plan, filters))
          best = {plan, least = cost};
      }
    }
  }
  return best;
}

/// Takes one panel of the filters from their taps to their points, an axis at a time.
class FilterTransform {
 public:
  FilterTransform(const WinogradPlan& plan, const Panel& panel, int64_t point_stride)
      : axes_(plan.axes), channels_(plan.in_channels), panel_(panel) {
    int64_t tap_stride = channels_ * panel.padded_width;
    for (size_t i = 3; i-- > 0;) {
      strides_[i] = axes_[i].is_direct() ? tap_stride : point_stride;
      point_stride *= axes_[i].points();
      tap_stride *= axes_[i].taps();
    }
  }

  void operator()(const void* weights, float* to) {
    // A few channels at a time stay in the cache.
    constexpr int64_t most_channels = 16;
    const int64_t taps = given(0) * given(1) * given(2);
    for (int64_t first = 0; first < channels_; first += most_channels) {
      const int64_t depth = std::min(most_channels, channels_ - first) * taps;
      buffers_[0].resize(depth * panel_.padded_width);
      pack_panel(MatrixSource{weights, 1, channels_ * taps, taps}.advanced(first * taps), depth,
                 panel_, buffers_[0].data());
      transform(0, buffers_[0], to + (first * panel_.padded_width));
    }
  }

 private:
  int64_t given(size_t i) const { return axes_[i].is_direct() ? axes_[i].taps() : axes_[i].kernel; }

  void transform(size_t i, std::span<const float> from, float* to) {
    if (i == 3) return static_cast<void>(std::ranges::copy(from, to));
    const int64_t run = std::ssize(from) / given(i);
    for (int64_t tap = 0; axes_[i].is_direct() && tap < given(i); ++tap)
      transform(i + 1, from.subspan(tap * run, run), to + (tap * strides_[i]));
    for (int64_t point = 0; !axes_[i].is_direct() && point < axes_[i].points(); ++point) {
      std::vector<float>& sums = buffers_[i + 1];
      sums.assign(run, 0);
      simd::accumulate_rows({axes_[i].scheme->filter[point].data(), 1, 0, given(i)},
                            {{from.data(), given(i), run, run}}, sums.data(), 0);
      transform(i + 1, sums, to + (point * strides_[i]));
    }
  }

  std::array<WinogradAxis, 3> axes_;
  int64_t channels_;
  Panel panel_;
  /// In the result, from one point or tap of each axis to the next.
  Extents strides_{};
  std::array<std::vector<float>, 4> buffers_;
};

void pack_points(const WinogradPlan& plan, const PanelLayout& layout, const Panel& panel,
                 const void* weights, float* to) {
  if (!plan.is_int16) return FilterTransform(plan, panel, layout.size)(weights, to + panel.offset);
  const int64_t size = plan.depth() * panel.padded_width;
  std::vector<float> floats(plan.points() * size);
  FilterTransform(plan, panel, size)(weights, floats.data());
  for (int64_t point = 0; point < plan.points(); ++point)
    layout.convert(panel, &floats[point * size], to + (point * layout.size));
}

/// The filters once for each pixel of a direct tile, each time moved along by the stride.
std::vector<float> shifted_filters(const WinogradPlan& plan, const void* weights) {
  const auto& [deep, high, wide] = plan.axes;
  const int64_t rows = plan.out_channels * plan.in_channels * deep.kernel * high.kernel;
  std::vector<float> shifted(wide.tile * rows * wide.taps());
  for (int64_t i = 0; i < wide.tile * rows; ++i)
    std::memcpy(&shifted[(i * wide.taps()) + (i / rows * wide.stride)],
                MatrixSource{weights}.advanced(i % rows * wide.kernel).data,
                wide.kernel * sizeof(float));
  return shifted;
}

/// Such filters count or average a mask, and what follows relies on exact zeros and on their sign.
bool has_one_sign(const Tensor& weights) {
  bool has_positive = false;
  bool has_negative = false;
  for (int64_t i = 0; i < weights.size() && !(has_positive && has_negative); ++i) {
    float weight = 0;
    std::memcpy(&weight, MatrixSource{weights.data()}.advanced(i).data, sizeof(weight));
    has_positive |= weight > 0;
    has_negative |= weight < 0;
  }
  return !has_positive || !has_negative;
}

}  // namespace

bool suits_winograd(const PrepareContext& node) {
  const Tensor* weights = node.constant(1);
  if (weights == nullptr || weights->type() != DType::float32 || node.options().direct_convolution)
    return false;
  const auto filters = Filters::of_conv(node);
  // Fewer filters are those of image processing, whose results are expected to be exact.
  if (!filters || filters->groups > 1 || filters->in_channels < 3 ||
      filters->out_channels <= simd::most_planar_filters ||
      filters->in_channels * filters->out_channels < 32)
    return false;
  // The buffers also hold what lies between the taps and between the windows.
  const auto is_compact = [](const WindowAxis& axis) {
    return axis.span().number() <= 32 && axis.stride <= axis.span().number();
  };
  return std::ranges::all_of(filters->window, is_compact) && filters->window.back().dilation == 1 &&
         WinogradPlan::cheapest(*filters).points() > 1 && !has_one_sign(*weights);
}

WinogradPlan WinogradPlan::cheapest(const Filters& filters) {
  WinogradPlan direct{{}, filters.in_channels, filters.out_channels};
  for (size_t i = 3 - filters.window.size(); const WindowAxis& axis : filters.window) {
    direct.axes[i++] = {
        .kernel = axis.kernel.number(), .stride = axis.stride, .dilation = axis.dilation};
  }
  const auto [exact, exact_cost] = cheapest_from(direct, filters);
  if (!filters.allows_int16) return exact;
  direct.is_int16 = true;
  const auto [rounded, rounded_cost] = cheapest_from(direct, filters);
  return rounded_cost < 0.95 * exact_cost ? rounded : exact;
}

Packing WinogradPlan::packing() const {
  return {DType::float32, points() * layout().size * int64_t{sizeof(float)},
          [plan = *this](const void* from, std::byte* to) {
            std::vector<float> shifted;
            if (plan.columns() > plan.out_channels)
              from = (shifted = shifted_filters(plan, from)).data();
            const PanelLayout layout = plan.layout();
            for_each_panel(layout, [&](const Panel& panel) {
              pack_points(plan, layout, panel, from, reinterpret_cast<float*>(to));
            });
          }};
}

}  // namespace onnxrun
