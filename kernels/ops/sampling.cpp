// Operators that read an image along a grid that is data.

#include "graph/core/index.h"
#include "graph/core/types.h"
#include "kernels/compose/taps.h"
#include "kernels/core/threads.h"
#include "kernels/native/matrices.h"
#include "kernels/native/unfold.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// How a GridSample turns a coordinate between -1 and 1 into taps.
template <class T>
class GridAxis {
 public:
  GridAxis(const Attributes& given, int64_t size, int64_t stride)
      : size_(size), stride_(stride), aligns_corners_(given.flag("align_corners")) {
    const std::string_view mode = given.text("mode");
    reach_ = mode == "nearest" ? 0 : (mode.ends_with("cubic") ? 2 : 1);
    const std::string_view padding = given.text("padding_mode");
    reflects_ = padding == "reflection" && size > 0;
    clamps_ = padding != "zeros" && size > 0;
  }

  Taps<T> taps(T normalized) const {
    const auto size = static_cast<T>(size_);
    const T given =
        aligns_corners_ ? (normalized + 1) / 2 * (size - 1) : (((normalized + 1) * size) - 1) / 2;
    if (reach_ == 1) return Taps<T>::linear(padded(given), size_, stride_);
    Taps<T> taps;
    if (reach_ == 0) {
      taps.add(convert<int64_t>(std::nearbyint(padded(given))), 1, size_, stride_);
      return taps;
    }
    // As in PyTorch, it is the taps of a cubic that are padded, and not its centre.
    const T low = std::floor(given);
    for (const T step : {-1, 0, 1, 2})
      taps.add(convert<int64_t>(std::nearbyint(padded(low + step))),
               cubic(std::abs(given - low - step)), size_, stride_);
    return taps;
  }

 private:
  static T cubic(T distance) {
    constexpr T a = -0.75;
    return distance <= 1 ? ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1
                         : a * (((((distance - 5) * distance) + 8) * distance) - 4);
  }

  T padded(T coordinate) const {
    const T low = aligns_corners_ ? 0 : -0.5;
    const T span = static_cast<T>(size_) - (aligns_corners_ ? 1 : 0);
    if (reflects_ && span > 0) {
      const T phase = std::fmod(std::abs(coordinate - low), 2 * span);
      coordinate = low + (phase <= span ? phase : (2 * span) - phase);
    }
    return clamps_ ? std::clamp<T>(coordinate, 0, static_cast<T>(size_ - 1)) : coordinate;
  }

  int64_t size_;
  int64_t stride_;
  bool aligns_corners_;
  int reach_;
  bool reflects_;
  bool clamps_;
};

template <class T>
void add_grid_sample(const BindContext& node, Routine& routine) {
  const Layout layout = channels_last(node.rank(0));
  const Operand x = routine.read_as(node.in(0), dtype_of<T>, layout);
  const Place grid = routine.read_as(node.in(1), x.type).place;
  // The grid names the axes from last to first.
  std::vector<GridAxis<T>> axes;
  for (size_t axis = x.rank(); axis-- > 2;)
    axes.emplace_back(node.attributes(), x.shape[axis], x.strides[axis]);
  routine.write_as(node.out(), x.type, layout, [&](const Operand& y) {
    routine.add("sample", [=, channels = y.shape[1], points = y.size(2)](const Call& call) {
      parallel_for(y.shape[0] * points, 4 * (channels + 16), [&](int64_t begin, int64_t end) {
        std::vector<Taps<T>> taps(axes.size());
        for (int64_t point = begin; point < end; ++point) {
          for (size_t i = 0; i < axes.size(); ++i)
            taps[i] = axes[i].taps(call.at<T>(grid)[(point * axes.size()) + i]);
          T* result = call.at<T>(y.place) + (point * channels);
          std::fill_n(result, channels, 0);
          accumulate_taps<T>(call.at<T>(x.place) + (point / points * x.strides[0]), taps, 1, result,
                             channels);
        }
      });
    });
  });
}

void grid_sample(const BindContext& node, Routine& routine) {
  visit_real_type(is_floating(node.type(0)) ? node.type(0) : DType::float64,
                  [&]<class T>(T) { add_grid_sample<T>(node, routine); });
}

void affine_grid(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  const int64_t axes = y.shape.back();
  const Shape sizes(y.shape.begin() + 1, y.shape.end() - 1);
  const double inset = node.attributes().flag("align_corners") ? 0 : 1;
  // Each point in homogeneous coordinates, last axis first.
  std::vector<double> points;
  Shape index(axes, 0);
  do {
    for (int64_t axis = axes; axis-- > 0;) {
      const double span = static_cast<double>(sizes[axis] - 1) + inset;
      // A lone pixel is both corners. As in PyTorch, it lies halfway between them.
      points.push_back(span > 0 ? (((2 * static_cast<double>(index[axis])) + inset) / span) - 1
                                : 0);
    }
    points.push_back(1);
  } while (next_index(index, sizes));
  const int64_t count = std::ssize(points) / (axes + 1);
  routine.write_as(y, DType::float64, {}, [&](const Operand& result) {
    add_matmul(routine, routine.constant(Tensor::of({count, axes + 1}, points)),
               node.in(0).permuted({0, 2, 1}), result.reshaped({y.shape[0], count, axes}));
  });
}

/// Fills [N, C, taps, positions] with what each tap of a DeformConv reads.
template <class T>
class Deformer {
 public:
  Deformer(const BindContext& node, Routine& routine, Operand columns)
      : x_(routine.read_as(node.in(0), dtype_of<T>, channels_last(node.rank(0)))),
        columns_(std::move(columns)),
        groups_(node.attributes().positive("offset_group")),
        window_(conv_window(node)),
        offsets_(routine.read_as(node.in(2), x_.type).place) {
    if (node.has_input(4)) mask_ = routine.read_as(node.in(4), x_.type).place;
  }

  void operator()(const Call& call) const {
    const int64_t positions = columns_.shape[3];
    parallel_for(columns_.shape[0] * positions, 4 * columns_.size(1, 3),
                 [&](int64_t begin, int64_t end) {
                   std::vector<Taps<T>> taps(window_.size());
                   for (int64_t i = begin; i < end; ++i) {
                     for (int64_t tap = 0; tap < columns_.shape[2]; ++tap) {
                       for (int64_t group = 0; group < groups_; ++group)
                         sample(call, i / positions, i % positions, tap, group, taps);
                     }
                   }
                 });
  }

 private:
  void sample(const Call& call, int64_t image, int64_t position, int64_t tap, int64_t group,
              std::vector<Taps<T>>& taps) const {
    const int64_t positions = columns_.shape[3];
    const int64_t plane = (((image * groups_) + group) * columns_.shape[2]) + tap;
    const int64_t channels = x_.shape[1] / groups_;
    T* result = call.at<T>(columns_.place) + (image * columns_.strides[0]) +
                (position * columns_.strides[3]) + (tap * columns_.strides[2]) + (group * channels);
    for (int64_t i = std::ssize(window_), rest = position; i-- > 0;) {
      const WindowAxis& axis = window_[i];
      const int64_t regular = (rest % axis.output.number() * axis.stride) +
                              (tap % axis.kernel.number() * axis.dilation) -
                              axis.pad_begin.number();
      const T offset =
          call.at<T>(offsets_)[(((plane * std::ssize(window_)) + i) * positions) + position];
      taps[i] =
          Taps<T>::linear(static_cast<T>(regular) + offset, x_.shape[i + 2], x_.strides[i + 2]);
      rest /= axis.output.number();
      tap /= axis.kernel.number();
    }
    std::fill_n(result, channels, 0);
    accumulate_taps<T>(call.at<T>(x_.place) + (image * x_.strides[0]) + (group * channels), taps,
                       mask_ ? call.at<T>(*mask_)[(plane * positions) + position] : 1, result,
                       channels);
  }

  Operand x_;
  Operand columns_;
  int64_t groups_;
  Window window_;
  Place offsets_;
  std::optional<Place> mask_;
};

void deform_conv(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  routine.write_as(node.out(), compute_type(x.type), {}, [&](const Operand& y) {
    const Operand columns = routine.temporary(
        y.type, {x.shape[0], x.shape[1], node.in(1).size(2), y.size(2)}, {0, 3, 2, 1});
    visit_real_type(
        x.type, [&]<class T>(T) { routine.add("sample", Deformer<T>(node, routine, columns)); });
    add_filters(routine, columns, node.in(1), node.attributes().integer("group"), y);
    if (node.has_input(3))
      add_binary(routine, Binary::add, y, per_channel(node.in(3), y.rank()), y);
  });
}

}  // namespace

std::vector<Kernel> sampling_kernels() {
  return {
      {"AffineGrid", affine_grid},
      {"DeformConv", deform_conv, LayoutPolicy::any_input},
      {"GridSample", grid_sample, LayoutPolicy::channels_last},
  };
}

}  // namespace onnxrun
