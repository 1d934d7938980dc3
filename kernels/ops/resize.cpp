#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/compose/resample.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

enum class Coordinates {
  half_pixel,
  asymmetric,
  pytorch_half_pixel,
  tf_half_pixel_for_nn,
  align_corners,
  half_pixel_symmetric,
  tf_crop_and_resize,
};

Coordinates coordinates_of(const Attributes& given) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"half_pixel", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners",
       "half_pixel_symmetric", "tf_crop_and_resize"});
  const std::string_view name = given.text("coordinate_transformation_mode");
  return static_cast<Coordinates>(std::ranges::find(names, name) - names.begin());
}

/// Without SSE4, std::floor is a call, which would be most of the cost of a table.
int64_t floor_of(double x) {
  const auto whole = static_cast<int64_t>(std::clamp(x, -0x1p62, 0x1p62));
  return whole - (x < static_cast<double>(whole) ? 1 : 0);
}

/// How one axis of a Resize maps positions of the result to positions of the input. Coordinates are
/// float32, as in the frameworks that export them, since rounding decides which pixel is nearest.
class AxisMap {
 public:
  AxisMap(const BindContext& node, size_t axis, const ResizeAxis& geometry)
      : given_(node.attributes()),
        coordinates_(coordinates_of(given_)),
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

  /// The runs of positions in the result that lie outside the input, and take extrapolation_value.
  std::vector<Operand> outside_of(const Operand& y) const {
    const auto is_outside = [&](int64_t position) {
      return coordinate(position) < 0 || coordinate(position) > static_cast<float>(before_ - 1);
    };
    std::vector<Operand> runs;
    for (int64_t end = 0; crops() && end < after_; ++end) {
      const int64_t begin = end;
      while (end < after_ && is_outside(end)) ++end;
      if (end > begin) runs.push_back(y.sliced(axis_, begin, end - begin));
    }
    return runs;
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
  bool crops() const { return coordinates_ == Coordinates::tf_crop_and_resize; }

  float coordinate(int64_t position) const {
    const auto x = static_cast<float>(position);
    const auto before = static_cast<float>(before_);
    const auto after = static_cast<float>(after_);
    const auto centred = [&] { return ((x + 0.5F) / scale_) - 0.5F; };
    switch (coordinates_) {
      using enum Coordinates;
      case half_pixel: return centred();
      case asymmetric: return x / scale_;
      case pytorch_half_pixel: return after_ > 1 ? centred() : 0;
      case tf_half_pixel_for_nn: return (x + 0.5F) / scale_;
      case align_corners: return after_ > 1 ? x * (before - 1) / (after - 1) : 0;
      // Measured from the middle, since the specification's form rounds that off its pixel.
      case half_pixel_symmetric: return ((before - 1) / 2) + ((x - ((after - 1) / 2)) / scale_);
      case tf_crop_and_resize: break;
    }
    if (after_ == 1) return 0.5F * (roi_start_ + roi_end_) * (before - 1);
    return (roi_start_ * (before - 1)) + (x * (roi_end_ - roi_start_) * (before - 1) / (after - 1));
  }

  int64_t clamped(int64_t position) const { return std::clamp<int64_t>(position, 0, before_ - 1); }

  AxisSampling nearest() const {
    const std::string_view rounding = given_.text("nearest_mode");
    // A ceiling is the floor of the negative.
    const bool goes_up = rounding == "round_prefer_floor" || rounding == "ceil" ||
                         (rounding == "floor_unless_shrinking" && scale_ < 1);
    const int64_t sign = goes_up ? -1 : 1;
    // A coordinate that float32 has moved just off a tie still counts as one.
    const double shift = rounding.starts_with("round") ? 0.5 + 1e-6 : 0;
    AxisSampling result(axis_, after_);
    for (int64_t i = 0; i < after_; ++i)
      result.sources()[i] =
          clamped(sign * floor_of((static_cast<double>(sign) * coordinate(i)) + shift));
    return result;
  }

  /// `weight` takes a distance below `radius`. Antialiasing widens the filter when shrinking.
  template <class Weight>
  AxisSampling filtered(int radius, const Weight& weight) const {
    const double density = given_.flag("antialias") ? std::min(scale_, 1.0F) : 1;
    const auto reach = static_cast<int64_t>(std::ceil(radius / density));
    const bool exclude_outside = given_.flag("exclude_outside");
    AxisSampling result(axis_, after_, 2 * reach);
    int64_t* sources = result.sources();
    double* weights = result.weights();
    for (int64_t i = 0; i < after_; ++i, sources += result.taps, weights += result.taps) {
      const double centre = coordinate(i);
      const int64_t first = floor_of(centre) + 1 - reach;
      double total = 0;
      for (int64_t tap = 0; tap < result.taps; ++tap) {
        const double distance = std::abs(static_cast<double>(first + tap) - centre) * density;
        sources[tap] = clamped(first + tap);
        const bool excluded = exclude_outside && sources[tap] != first + tap;
        total += weights[tap] = distance < radius && !excluded ? weight(distance) : 0;
      }
      for (int64_t tap = 0; total != 1 && total != 0 && tap < result.taps; ++tap)
        weights[tap] /= total;
    }
    return result;
  }

  const Attributes& given_;
  Coordinates coordinates_;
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
    if (!map.is_identity()) {
      samplings.push_back(map.sampling());
      std::ranges::copy(map.outside_of(y), std::back_inserter(outside));
    }
    ++axis;
  }
  const bool copies = node.attributes().text("mode") == "nearest";
  add_resampling(routine, "resample", copies ? simd::Blend::copy : simd::Blend::sum, node.in(0),
                 std::move(samplings), y);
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
