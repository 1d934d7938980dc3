// Operators that copy elements, mostly as views of their input and output.
#include <algorithm>
#include <cstring>

#include "graph/core/types.h"
#include "kernels/compose/resample.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

void transpose(const Site& site, Routine& routine) {
  routine.copy(site.in(0).permuted(permutation(site)), site.out());
}

void expand(const Site& site, Routine& routine) { routine.copy(site.in(0), site.out()); }

void concat(const Site& site, Routine& routine) {
  const size_t axis = site.axis(1);
  int64_t offset = 0;
  for (size_t i = 0; i < site.input_count(); ++i) {
    const int64_t count = site.in(i).shape[axis];
    routine.copy(site.in(i), site.out().sliced(axis, offset, count));
    offset += count;
  }
}

void split(const Site& site, Routine& routine) {
  const size_t axis = site.axis(0);
  int64_t offset = 0;
  for (size_t i = 0; i < site.node().outputs.size(); ++i) {
    const int64_t count = site.out(i).shape[axis];
    if (site.has_output(i)) routine.copy(site.in(0).sliced(axis, offset, count), site.out(i));
    offset += count;
  }
}

void slice(const Site& site, Routine& routine) {
  Operand view = site.in(0);
  for (size_t axis = 0; const auto& [start, count, step] : slice_axes(site)) {
    view = view.sliced(axis++, start.number(), count.number(), step);
  }
  routine.copy(view, site.out());
}

void tile(const Site& site, Routine& routine) {
  Operand from = site.in(0);
  Operand to = site.out();
  for (size_t axis = from.rank(); axis-- > 0;) {
    to = to.split(axis, from.shape[axis]);
    from = from.unsqueezed(axis);
  }
  routine.copy(from, to);
}

void depth_to_space(const Site& site, Routine& routine) {
  const int64_t block = site.attributes().integer("blocksize", 1);
  const int64_t channels = site.out().shape[1];
  const Operand from =
      site.attributes().text("mode", "DCR") == "CRD"
          ? site.in(0).split(1, block * block).split(2, block).permuted({0, 1, 4, 2, 5, 3})
          : site.in(0).split(1, channels).split(1, block).permuted({0, 3, 4, 1, 5, 2});
  routine.copy(from, site.out().split(3, block).split(2, block));
}

void space_to_depth(const Site& site, Routine& routine) {
  const int64_t block = site.attributes().integer("blocksize", 1);
  routine.copy(site.in(0).split(3, block).split(2, block).permuted({0, 3, 5, 1, 2, 4}),
               site.out().split(1, site.in(0).shape[1]).split(1, block));
}

/// Where position `i` of an axis of `size` elements takes its value from, if it is outside.
int64_t padding_source(std::string_view mode, int64_t i, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(i, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = ((i % period) + period) % period;
  return phase < size ? phase : period - phase;
}

Operand pad_value(const Site& site, Routine& routine) {
  if (site.has_input(2) && site.in(2).size() > 0) return site.in(2).broadcast_to({});
  return routine.scalar(site.type(0), site.attributes().real("value", 0));
}

void pad(const Site& site, Routine& routine) {
  const std::string_view mode = site.attributes().text("mode", "constant");
  Operand kept = site.in(0);
  Operand interior = site.out();
  std::vector<AxisSampling> samplings;
  for (size_t axis = 0; const PadAxis& amounts : pad_axes(site)) {
    const int64_t begin = amounts.begin.number();
    const int64_t cropped =
        std::min<int64_t>(begin, 0) + std::min<int64_t>(amounts.end.number(), 0);
    const int64_t count = std::max<int64_t>(kept.shape[axis] + cropped, 0);
    const int64_t added = std::max<int64_t>(begin, 0);
    kept = kept.sliced(axis, std::max<int64_t>(-begin, 0), count);
    interior = interior.sliced(axis, added, count);
    if (mode != "constant" && count != site.out().shape[axis]) {
      AxisSampling& sampling = samplings.emplace_back(axis);
      for (int64_t i = 0; i < site.out().shape[axis]; ++i) {
        sampling.sources.push_back(padding_source(mode, i - added, count));
      }
    }
    ++axis;
  }
  if (mode != "constant") return add_resampling(routine, kept, samplings, site.out());
  if (interior.size() < site.out().size()) routine.copy(pad_value(site, routine), site.out());
  routine.copy(kept, interior);
}

void center_crop_pad(const Site& site, Routine& routine) {
  Operand from = site.in(0);
  Operand to = site.out();
  for (size_t axis = 0; axis < to.rank(); ++axis) {
    const int64_t count = std::min(from.shape[axis], to.shape[axis]);
    from = from.sliced(axis, (from.shape[axis] - count) / 2, count);
    to = to.sliced(axis, (to.shape[axis] - count) / 2, count);
  }
  if (to.size() < site.out().size()) routine.copy(routine.scalar(to.type, 0), site.out());
  routine.copy(from, to);
}

void eye_like(const Site& site, Routine& routine) {
  const Operand& y = site.out();
  const int64_t k = std::clamp(site.attributes().integer("k", 0), -y.shape[0], y.shape[1]);
  Operand diagonal = y.sliced(k < 0 ? 0 : 1, std::abs(k), y.shape[k < 0 ? 0 : 1] - std::abs(k));
  diagonal.shape = {std::ranges::min(diagonal.shape)};
  diagonal.strides = {y.strides[0] + y.strides[1]};
  routine.copy(routine.scalar(y.type, 0), y);
  routine.copy(routine.scalar(y.type, 1), diagonal);
}

void trilu(const Site& site, Routine& routine) {
  const Operand& y = site.out();
  const Operand diagonal = site.has_input(1) ? routine.read_as(site.in(1), DType::int64)
                                             : routine.scalar(DType::int64, 0);
  const int64_t rows = y.shape[y.rank() - 2];
  const int64_t columns = y.shape.back();
  routine.copy(site.in(0), y);
  routine.add("loop", [=, upper = site.attributes().flag("upper", true),
                       width = size_of(y.type)](const Call& call) {
    const int64_t k = std::clamp(*call.at<int64_t>(diagonal.place), -rows - 1, columns + 1);
    parallel_for(y.size() / columns, columns, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t edge = std::clamp<int64_t>((row % rows) + k + (upper ? 0 : 1), 0, columns);
        std::byte* first = call.at(y.place) + (((row * columns) + (upper ? 0 : edge)) * width);
        std::memset(first, 0, (upper ? edge : columns - edge) * width);
      }
    });
  });
}

void constant_of_shape(const Site& site, Routine& routine) {
  const auto* value = site.attributes().find<Tensor>("value");
  routine.copy(value != nullptr ? routine.constant(*value) : routine.scalar(DType::float32, 0),
               site.out());
}

template <class T>
void add_range(const Site& site, Routine& routine) {
  const Operand start = routine.read_as(site.in(0), dtype_of<T>);
  const Operand delta = routine.read_as(site.in(2), dtype_of<T>);
  routine.write_as(site.out(), dtype_of<T>, {}, [&](const Operand& y) {
    routine.add("loop", [=](const Call& call) {
      for (int64_t i = 0; i < y.shape[0]; ++i) {
        call.at<T>(y.place)[i] =
            *call.at<T>(start.place) + (static_cast<T>(i) * *call.at<T>(delta.place));
      }
    });
  });
}

void range(const Site& site, Routine& routine) {
  return is_floating(site.type(0)) ? add_range<double>(site, routine)
                                   : add_range<int64_t>(site, routine);
}

}  // namespace

std::vector<Kernel> movement_kernels() {
  return {
      {"CenterCropPad", center_crop_pad, Layouts::follow},
      {"Concat", concat, Layouts::follow},
      {"ConstantOfShape", constant_of_shape},
      {"DepthToSpace", depth_to_space, Layouts::follow},
      {"Expand", expand, Layouts::any_input},
      {"EyeLike", eye_like, Layouts::any_input},
      {"Flatten", nullptr, Layouts::alias},
      {"Identity", nullptr, Layouts::alias},
      {"OptionalGetElement", nullptr, Layouts::alias},
      {"Pad", pad, Layouts::follow},
      {"Range", range},
      {"Reshape", nullptr, Layouts::alias},
      {"Slice", slice, Layouts::follow},
      {"SpaceToDepth", space_to_depth, Layouts::follow},
      {"Split", split, Layouts::follow},
      {"Squeeze", nullptr, Layouts::alias},
      {"Tile", tile, Layouts::follow},
      {"Transpose", transpose, Layouts::any_input},
      {"Trilu", trilu, Layouts::any_input},
      {"Unsqueeze", nullptr, Layouts::alias},
      {"onnxrun.Align", nullptr, Layouts::alias},
  };
}

}  // namespace onnxrun
