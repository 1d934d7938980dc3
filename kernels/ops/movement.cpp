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

void transpose(const BindContext& node, Routine& routine) {
  routine.copy(node.in(0).permuted(permutation(node)), node.out());
}

void expand(const BindContext& node, Routine& routine) { routine.copy(node.in(0), node.out()); }

void concat(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis();
  int64_t offset = 0;
  for (size_t i = 0; i < node.input_count(); ++i) {
    const int64_t count = node.in(i).shape[axis];
    routine.copy(node.in(i), node.out().sliced(axis, offset, count));
    offset += count;
  }
}

void split(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis();
  int64_t offset = 0;
  for (size_t i = 0; i < node.node().outputs.size(); ++i) {
    const int64_t count = node.out(i).shape[axis];
    if (node.has_output(i)) routine.copy(node.in(0).sliced(axis, offset, count), node.out(i));
    offset += count;
  }
}

void slice(const BindContext& node, Routine& routine) {
  Operand view = node.in(0);
  for (size_t axis = 0; const auto& [start, count, step] : slice_axes(node)) {
    view = view.sliced(axis++, start.number(), count.number(), step);
  }
  routine.copy(view, node.out());
}

void tile(const BindContext& node, Routine& routine) {
  Operand from = node.in(0);
  Operand to = node.out();
  for (size_t axis = from.rank(); axis-- > 0;) {
    to = to.split(axis, from.shape[axis]);
    from = from.unsqueezed(axis);
  }
  routine.copy(from, to);
}

void depth_to_space(const BindContext& node, Routine& routine) {
  const int64_t block = node.attributes().integer("blocksize");
  const int64_t channels = node.out().shape[1];
  const Operand from =
      node.attributes().text("mode") == "CRD"
          ? node.in(0).split(1, block * block).split(2, block).permuted({0, 1, 4, 2, 5, 3})
          : node.in(0).split(1, channels).split(1, block).permuted({0, 3, 4, 1, 5, 2});
  routine.copy(from, node.out().split(3, block).split(2, block));
}

void space_to_depth(const BindContext& node, Routine& routine) {
  const int64_t block = node.attributes().integer("blocksize");
  routine.copy(node.in(0).split(3, block).split(2, block).permuted({0, 3, 5, 1, 2, 4}),
               node.out().split(1, node.in(0).shape[1]).split(1, block));
}

/// Where position `i` of an axis of `size` elements takes its value from, if it is outside.
int64_t padding_source(std::string_view mode, int64_t i, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(i, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = ((i % period) + period) % period;
  return phase < size ? phase : period - phase;
}

Operand pad_value(const BindContext& node, Routine& routine) {
  if (node.has_input(2) && node.in(2).size() > 0) return node.in(2).broadcast_to({});
  const auto* value = node.attributes().find<float>("value");
  return routine.scalar(node.type(0), value != nullptr ? *value : 0);
}

void pad(const BindContext& node, Routine& routine) {
  const std::string_view mode = node.attributes().text("mode");
  Operand kept = node.in(0);
  Operand interior = node.out();
  std::vector<AxisSampling> samplings;
  for (size_t axis = 0; const PadAxis& amounts : pad_axes(node)) {
    const int64_t begin = amounts.begin.number();
    const int64_t cropped =
        std::min<int64_t>(begin, 0) + std::min<int64_t>(amounts.end.number(), 0);
    const int64_t count = std::max<int64_t>(kept.shape[axis] + cropped, 0);
    const int64_t added = std::max<int64_t>(begin, 0);
    kept = kept.sliced(axis, std::max<int64_t>(-begin, 0), count);
    interior = interior.sliced(axis, added, count);
    if (mode != "constant" && count != node.out().shape[axis]) {
      AxisSampling& sampling = samplings.emplace_back(axis);
      for (int64_t i = 0; i < node.out().shape[axis]; ++i) {
        sampling.sources.push_back(padding_source(mode, i - added, count));
      }
    }
    ++axis;
  }
  if (mode != "constant") return add_resampling(routine, kept, samplings, node.out());
  if (interior.size() < node.out().size()) routine.copy(pad_value(node, routine), node.out());
  routine.copy(kept, interior);
}

void center_crop_pad(const BindContext& node, Routine& routine) {
  Operand from = node.in(0);
  Operand to = node.out();
  for (size_t axis = 0; axis < to.rank(); ++axis) {
    const int64_t count = std::min(from.shape[axis], to.shape[axis]);
    from = from.sliced(axis, (from.shape[axis] - count) / 2, count);
    to = to.sliced(axis, (to.shape[axis] - count) / 2, count);
  }
  if (to.size() < node.out().size()) routine.copy(routine.scalar(to.type, 0), node.out());
  routine.copy(from, to);
}

void trilu(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  const Operand diagonal = node.has_input(1) ? routine.read_as(node.in(1), DType::int64)
                                             : routine.scalar(DType::int64, 0);
  const int64_t rows = y.shape[y.rank() - 2];
  const int64_t columns = y.shape.back();
  routine.copy(node.in(0), y);
  routine.add("loop", [=, upper = node.attributes().flag("upper"),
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

}  // namespace

std::vector<Kernel> movement_kernels() {
  return {
      {"CenterCropPad", center_crop_pad, LayoutPolicy::follow},
      {"Concat", concat, LayoutPolicy::follow},
      {"DepthToSpace", depth_to_space, LayoutPolicy::follow},
      {"Expand", expand, LayoutPolicy::any_input},
      {"Pad", pad, LayoutPolicy::follow},
      {"Slice", slice, LayoutPolicy::follow},
      {"SpaceToDepth", space_to_depth, LayoutPolicy::follow},
      {"Split", split, LayoutPolicy::follow},
      {"Tile", tile, LayoutPolicy::follow},
      {"Transpose", transpose, LayoutPolicy::any_input},
      {"Trilu", trilu, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
