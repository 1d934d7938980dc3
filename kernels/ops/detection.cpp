// What object detectors do with boxes.

#include "graph/core/types.h"
#include "kernels/compose/taps.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

/// Channels-last images, and the results of pooling regions of them into bins.
template <class T>
struct Regions {
  Operand x;
  Operand y;
  Operand boxes;
  T scale;

  const T* box(const Call& call, int64_t region) const {
    return call.at<T>(boxes.place) + (region * boxes.shape[1]);
  }

  const T* image(const Call& call, int64_t index, size_t input) const {
    if (index < 0 || index >= x.shape[0])
      throw Fault::in_data(
          format("got the batch index {}, but has {}", index, count_of(x.shape[0], "image")),
          input);
    return call.at<T>(x.place) + (index * x.strides[0]);
  }
};

/// Calls `pool(call, regions, region, row, column, result)` for each bin.
template <class T, class Pool>
void add_bins(const BindContext& node, Routine& routine, Pool pool) {
  const Operand x = routine.read_as(node.in(0), dtype_of<T>, channels_last(4));
  const Operand boxes = routine.read_as(node.in(1), x.type);
  routine.write_as(node.out(), x.type, channels_last(4), [&](const Operand& y) {
    routine.add("sample", [pool, regions = Regions<T>{x, y, boxes,
                                                      node.attributes().real("spatial_scale")}](
                              const Call& call) {
      const Shape& shape = regions.y.shape;
      parallel_for(regions.y.size() / shape[1], 16 * shape[1], [&](int64_t begin, int64_t end) {
        for (int64_t bin = begin; bin < end; ++bin)
          pool(call, regions, bin / shape[3] / shape[2], bin / shape[3] % shape[2], bin % shape[3],
               call.at<T>(regions.y.place) + (bin * shape[1]));
      });
    });
  });
}

template <class T>
class RoiAligner {
 public:
  RoiAligner(const BindContext& node, Routine& routine)
      : images_(routine.read_as(node.in(2), DType::int64).place),
        ratio_(node.attributes().integer("sampling_ratio")),
        averages_(node.attributes().text("mode") == "avg"),
        is_centred_(node.attributes().text("coordinate_transformation_mode") == "half_pixel") {}

  void operator()(const Call& call, const Regions<T>& regions, int64_t region, int64_t row,
                  int64_t column, T* result) const {
    const T* image = regions.image(call, call.at<int64_t>(images_)[region], 2);
    const int64_t channels = regions.x.shape[1];
    const Span down = span_of(regions, regions.box(call, region) + 1, 2, row);
    const Span across = span_of(regions, regions.box(call, region), 3, column);
    const bool has_samples = down.samples > 0 && across.samples > 0;
    std::fill_n(result, channels, averages_ || !has_samples ? 0 : -INFINITY);
    const T share = 1 / (static_cast<T>(down.samples) * static_cast<T>(across.samples));
    for (int64_t i = 0; i < down.samples; ++i) {
      for (int64_t j = 0; j < across.samples; ++j) {
        const std::array taps = {down.taps(i), across.taps(j)};
        if (averages_) {
          accumulate_taps<T>(image, taps, share, result, channels);
        } else {
          take_largest(image, taps, result, channels);
        }
      }
    }
  }

 private:
  /// One bin along one axis.
  struct Span {
    T start;
    T length;
    int64_t samples;
    int64_t size;
    int64_t stride;

    /// Up to a pixel outside the image reads its edge.
    Taps<T> taps(int64_t sample) const {
      const T at = start + ((static_cast<T>(sample) + T{0.5}) * length / static_cast<T>(samples));
      if (size == 0 || at < -1 || at > static_cast<T>(size)) return {};
      return Taps<T>::linear(std::clamp<T>(at, 0, static_cast<T>(size - 1)), size, stride);
    }
  };

  /// The ends of the box along the axis are `ends[0]` and `ends[2]`.
  Span span_of(const Regions<T>& regions, const T* ends, size_t axis, int64_t bin) const {
    // Far more than the image has pixels would take long, and add nothing.
    const auto most_samples = static_cast<T>(256 + (4 * regions.x.shape[axis]));
    const T shift = is_centred_ ? 0.5 : 0;
    const T start = (ends[0] * regions.scale) - shift;
    const T extent = ((ends[2] * regions.scale) - shift) - start;
    const T length =
        (is_centred_ ? extent : std::max<T>(extent, 1)) / static_cast<T>(regions.y.shape[axis]);
    const T samples = ratio_ > 0 ? static_cast<T>(ratio_) : std::ceil(length);
    if (samples > most_samples)
      throw Fault::in_data(format("would take {} samples along one side of a bin", samples), 1);
    return {start + (static_cast<T>(bin) * length), length,
            std::max<int64_t>(convert<int64_t>(samples), 0), regions.x.shape[axis],
            regions.x.strides[axis]};
  }

  /// ONNX takes the largest of the four weighted pixels, and not their sum.
  static void take_largest(const T* image, const std::array<Taps<T>, 2>& taps, T* result,
                           int64_t channels) {
    if (taps[0].count * taps[1].count < 4)
      std::transform(result, result + channels, result,
                     [](T best) { return std::max<T>(best, 0); });
    for (int i = 0; i < taps[0].count; ++i) {
      for (int j = 0; j < taps[1].count; ++j) {
        const T* pixel = image + taps[0].offsets[i] + taps[1].offsets[j];
        for (int64_t c = 0; c < channels; ++c)
          result[c] = std::max(result[c], taps[0].weights[i] * taps[1].weights[j] * pixel[c]);
      }
    }
  }

  Place images_;
  int64_t ratio_;
  bool averages_;
  bool is_centred_;
};

void roi_align(const BindContext& node, Routine& routine) {
  visit_real_type(node.type(0),
                  [&]<class T>(T) { add_bins<T>(node, routine, RoiAligner<T>(node, routine)); });
}

template <class T>
void pool_region(const Call& call, const Regions<T>& regions, int64_t region, int64_t row,
                 int64_t column, T* result) {
  const Operand& x = regions.x;
  const T* box = regions.box(call, region);
  const auto pixels = [&](const T* ends, size_t axis, int64_t bin) {
    const T start = std::round(ends[0] * regions.scale);
    const T length = std::max<T>(std::round(ends[2] * regions.scale) - start + 1, 1) /
                     static_cast<T>(regions.y.shape[axis]);
    const auto inside = [&](T offset) {
      // Too large a float would become the lowest integer.
      const T at = std::min<T>(start + offset, 0x1p62);
      return std::clamp<int64_t>(convert<int64_t>(at), 0, x.shape[axis]);
    };
    return std::pair(inside(std::floor(static_cast<T>(bin) * length)),
                     inside(std::ceil(static_cast<T>(bin + 1) * length)));
  };
  const T* image = regions.image(call, convert<int64_t>(box[0]), 1);
  const auto [top, bottom] = pixels(box + 2, 2, row);
  const auto [left, right] = pixels(box + 1, 3, column);
  std::fill_n(result, x.shape[1], top < bottom && left < right ? -INFINITY : 0);
  for (int64_t i = top; i < bottom; ++i) {
    for (int64_t j = left; j < right; ++j) {
      const T* pixel = image + (i * x.strides[2]) + (j * x.strides[3]);
      for (int64_t c = 0; c < x.shape[1]; ++c) result[c] = std::max(result[c], pixel[c]);
    }
  }
}

void max_roi_pool(const BindContext& node, Routine& routine) {
  visit_real_type(node.type(0), [&]<class T>(T) { add_bins<T>(node, routine, pool_region<T>); });
}

/// The boxes that have been kept, by coordinate, so that a new one meets many of them at once.
class KeptBoxes {
 public:
  /// Keeps the box, unless it overlaps an earlier one by more than the threshold.
  bool admit(const float* box, bool is_centred, float threshold) {
    std::array<float, 2> low{};
    std::array<float, 2> high{};
    for (size_t i = 0; i < 2; ++i) {
      low[i] = is_centred ? box[i] - (box[i + 2] / 2) : std::min(box[i], box[i + 2]);
      high[i] = is_centred ? box[i] + (box[i + 2] / 2) : std::max(box[i], box[i + 2]);
    }
    const float area = (high[0] - low[0]) * (high[1] - low[1]);
    constexpr size_t block = 64;
    for (size_t first = 0; first < areas_.size(); first += block) {
      int overlaps = 0;
      for (size_t k = first; k < std::min(first + block, areas_.size()); ++k) {
        const auto shared = [&](size_t i) {
          return std::max(std::min(high[i], highs_[i][k]) - std::max(low[i], lows_[i][k]), 0.0F);
        };
        const float common = shared(0) * shared(1);
        overlaps += common / (area + areas_[k] - common) > threshold ? 1 : 0;
      }
      if (overlaps > 0) return false;
    }
    for (size_t i = 0; i < 2; ++i) {
      lows_[i].push_back(low[i]);
      highs_[i].push_back(high[i]);
    }
    areas_.push_back(area);
    return true;
  }

 private:
  std::array<std::vector<float>, 2> lows_;
  std::array<std::vector<float>, 2> highs_;
  std::vector<float> areas_;
};

struct Suppression {
  bool is_centred;
  int64_t most_kept;
  float overlap_threshold;
  std::optional<float> score_threshold;

  /// Of equal scores, the first box goes first.
  std::vector<int64_t> select(const float* boxes, std::span<const float> scores) const {
    std::vector<std::pair<float, int64_t>> queue;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (score_threshold ? scores[i] > *score_threshold : !std::isnan(scores[i]))
        queue.emplace_back(scores[i], -i);
    }
    std::ranges::make_heap(queue);
    KeptBoxes kept;
    std::vector<int64_t> selected;
    for (; !queue.empty() && std::ssize(selected) < most_kept; queue.pop_back()) {
      std::ranges::pop_heap(queue);
      const int64_t index = -queue.back().second;
      if (kept.admit(boxes + (4 * index), is_centred, overlap_threshold)) selected.push_back(index);
    }
    return selected;
  }
};

void non_max_suppression(const BindContext& node, Routine& routine) {
  const auto scalar = [&](size_t i, DType type) {
    return routine.read_as(node.in_or(i, routine, type, 0), type).place;
  };
  routine.add("select", [boxes = routine.read_as(node.in(0), DType::float32).place,
                         scores = routine.read_as(node.in(1), DType::float32),
                         most = scalar(2, DType::int64), overlap = scalar(3, DType::float32),
                         least = scalar(4, DType::float32), has_least = node.has_input(4),
                         is_centred =
                             node.attributes().flag("center_point_box")](const Call& call) {
    const Suppression suppression{is_centred, *call.at<int64_t>(most), *call.at<float>(overlap),
                                  has_least ? std::optional(*call.at<float>(least)) : std::nullopt};
    const int64_t classes = scores.shape[1];
    const int64_t count = scores.shape[2];
    std::vector<std::vector<int64_t>> selected(scores.size(0, 2));
    parallel_for(std::ssize(selected), 16 * count, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        selected[i] =
            suppression.select(call.at<float>(boxes) + (i / classes * count * 4),
                               std::span(call.at<float>(scores.place) + (i * count), count));
    });
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < std::ssize(selected); ++i) {
      for (const int64_t box : selected[i])
        rows.insert(rows.end(), {i / classes, i % classes, box});
    }
    call.results[0] = Tensor::of({std::ssize(rows) / 3, 3}, rows);
  });
}

}  // namespace

std::vector<Kernel> detection_kernels() {
  return {
      {"MaxRoiPool", max_roi_pool, LayoutPolicy::channels_last},
      {.op = "NonMaxSuppression", .bind = non_max_suppression, .allocates = true},
      {"RoiAlign", roi_align, LayoutPolicy::channels_last},
  };
}

}  // namespace onnxrun
