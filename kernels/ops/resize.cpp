#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/compose/resample.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// How one axis of a Resize maps positions of the result to positions of the input. Coordinates are
/// float32, as in the frameworks that export them, since rounding decides which pixel is nearest.
class AxisMap {
 public:
  AxisMap(const BindContext& node, size_t axis, const ResizeAxis& geometry)
      : given_(node.attributes()),
        transform_(given_.text("coordinate_transformation_mode")),
        rounding_(given_.text("mode") == "nearest" ? given_.text("nearest_mode") : ""),
        axis_(axis),
        before_(node.in(0).shape[axis]),
        after_(node.out().shape[axis]),
        scale_(geometry.scale.value_or(static_cast<float>(after_) / static_cast<float>(before_))) {
    if (!crops() || !geometry.listed_at) return;
    const std::vector<double> roi = node.reals(1);
    if (roi.size() % 2 != 0 || *geometry.listed_at >= roi.size() / 2) {
      throw Fault(format("has {} values in roi, but needs two for each axis", roi.size()));
    }
    roi_start_ = static_cast<float>(roi[*geometry.listed_at]);
    roi_end_ = static_cast<float>(roi[*geometry.listed_at + (roi.size() / 2)]);
    if (!std::isfinite(roi_start_ - roi_end_)) throw Fault("has an roi that is not finite");
  }

  bool is_identity() const {
    return before_ == after_ && scale_ == 1 && roi_start_ == 0 && roi_end_ == 1;
  }

  /// Whether a position of the result lies outside the input, and takes extrapolation_value.
  bool is_outside(int64_t position) const {
    return crops() &&
           (coordinate(position) < 0 || coordinate(position) > static_cast<float>(before_ - 1));
  }

  AxisSampling sampling() const {
    const std::string_view mode = given_.text("mode");
    if (mode == "nearest") return nearest();
    if (mode == "linear" || mode == "bilinear") return filtered(1, [](double d) { return 1 - d; });
    return filtered(2, [a = double{given_.real("cubic_coeff_a")}](double d) {
      return d <= 1 ? ((((a + 2) * d) - (a + 3)) * d * d) + 1 : a * (((((d - 5) * d) + 8) * d) - 4);
    });
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  float coordinate(int64_t position) const {
    const auto x = static_cast<float>(position);
    const auto before = static_cast<float>(before_);
    const auto after = static_cast<float>(after_);
    const float centred = ((x + 0.5F) / scale_) - 0.5F;
    if (transform_ == "half_pixel") return centred;
    if (transform_ == "asymmetric") return x / scale_;
    if (transform_ == "pytorch_half_pixel") return after_ > 1 ? centred : 0;
    if (transform_ == "tf_half_pixel_for_nn") return (x + 0.5F) / scale_;
    if (transform_ == "align_corners") return after_ > 1 ? x * (before - 1) / (after - 1) : 0;
    // Measured from the middle, since the specification's form rounds that off its pixel.
    if (transform_ == "half_pixel_symmetric")
      return ((before - 1) / 2) + ((x - ((after - 1) / 2)) / scale_);
    if (after_ == 1) return 0.5F * (roi_start_ + roi_end_) * (before - 1);
    return (roi_start_ * (before - 1)) + (x * (roi_end_ - roi_start_) * (before - 1) / (after - 1));
  }

  int64_t clamped(double position) const {
    return static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(before_ - 1)));
  }

  double round_to_pixel(double x) const {
    if (rounding_ == "round_prefer_floor") return std::ceil(x - 0.5);
    if (rounding_ == "round_prefer_ceil") return std::floor(x + 0.5);
    const bool goes_up = rounding_ == "floor_unless_shrinking" ? scale_ < 1 : rounding_ == "ceil";
    return goes_up ? std::ceil(x) : std::floor(x);
  }

  AxisSampling nearest() const {
    AxisSampling result{axis_};
    for (int64_t i = 0; i < after_; ++i)
      result.sources.push_back(clamped(round_to_pixel(coordinate(i))));
    return result;
  }

  /// `weight` takes a distance below `radius`. Antialiasing widens the filter when shrinking.
  template <class Weight>
  AxisSampling filtered(int radius, const Weight& weight) const {
    const double density = given_.flag("antialias") ? std::min(scale_, 1.0F) : 1;
    const auto reach = static_cast<int64_t>(std::ceil(radius / density));
    const bool exclude_outside = given_.flag("exclude_outside");
    AxisSampling result{.axis = axis_, .taps = 2 * reach};
    for (int64_t i = 0; i < after_; ++i) {
      const double centre = coordinate(i);
      for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
        const double source = std::floor(centre) + static_cast<double>(tap);
        const double distance = std::abs(source - centre) * density;
        result.sources.push_back(clamped(source));
        const bool excluded =
            exclude_outside && source != static_cast<double>(result.sources.back());
        result.weights.push_back(distance < radius && !excluded ? weight(distance) : 0);
      }
      const auto weights = std::span(result.weights).last(result.taps);
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (double& share : weights) share /= total != 0 ? total : 1;
    }
    return result;
  }

  const Attributes& given_;
  std::string_view transform_;
  std::string_view rounding_;
  size_t axis_;
  int64_t before_;
  int64_t after_;
  float scale_;
  float roi_start_ = 0;
  float roi_end_ = 1;
};

void resize(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  std::vector<AxisSampling> samplings;
  std::vector<Operand> outside;
  for (size_t axis = 0; const ResizeAxis& geometry : resize_axes(node)) {
    const AxisMap map(node, axis, geometry);
    if (!map.is_identity()) samplings.push_back(map.sampling());
    for (int64_t i = 0; !map.is_identity() && i < y.shape[axis]; ++i) {
      if (map.is_outside(i)) outside.push_back(y.sliced(axis, i, 1));
    }
    ++axis;
  }
  add_resampling(routine, node.in(0), std::move(samplings), y);
  if (outside.empty()) return;
  const Operand filler = routine.scalar(y.type, node.attributes().real("extrapolation_value"));
  for (const Operand& slice : outside) routine.copy(filler, slice);
}

}  // namespace

std::vector<Kernel> resize_kernels() {
  return {
      {"Resize", resize, LayoutPolicy::follow},
      {"Upsample", resize, LayoutPolicy::follow},
  };
}

}  // namespace onnxrun
