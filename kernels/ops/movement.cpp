// Operators that copy elements, mostly as views of their input and output.
#include <algorithm>
#include <cstring>
#include <ranges>

#include "graph/core/memory.h"
#include "graph/core/types.h"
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

/// Its copy is bound anew only when the slice has another shape than before.
class MovingSlice {
 public:
  explicit MovingSlice(const BindContext& node)
      : x_(node.in(0)),
        starts_(node.in(1)),
        ends_(node.in(2)),
        axes_(node.axes(3, x_.rank()).value_or(spelled_out({}, starts_.size()))),
        steps_(node.has_input(4) ? numbers(node.integers(4)) : Shape(axes_.size(), 1)) {}

  void operator()(const Call& call) {
    const auto bound = [&](const Operand& list, size_t i) {
      return read_element<int64_t>(list.type, call.at(list.place), static_cast<int64_t>(i));
    };
    Operand view = x_;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const auto [start, count, step] =
          slice_axis(x_.shape[axes_[i]], bound(starts_, i), bound(ends_, i), steps_[i]);
      view = view.sliced(axes_[i], start.number(), count.number(), step);
    }
    const void* from = call.at(std::exchange(view.place, {Place::Space::input}));
    void* to = (call.results[0] = uninitialized_tensor(view.type, view.shape)).mutable_data();
    if (shape_ != view.shape) {
      shape_.reset();
      copy_ = {};
      copy_.copy(view, Operand::dense(view.type, view.shape, {}, {Place::Space::output}));
      shape_ = view.shape;
    }
    copy_.run({&from, &to});
  }

 private:
  Operand x_;
  Operand starts_;
  Operand ends_;
  std::vector<size_t> axes_;
  Shape steps_;
  std::optional<Shape> shape_;
  Routine copy_;
};

void moving_slice(const BindContext& node, Routine& routine) {
  routine.add("copy", MovingSlice(node));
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
  const Operand to =
      node.attributes().text("mode") == "CRD"
          ? node.out().split(1, block * block).split(2, block).permuted({0, 2, 3, 1, 4, 5})
          : node.out().split(1, node.in(0).shape[1]).split(1, block);
  routine.copy(node.in(0).split(3, block).split(2, block).permuted({0, 3, 5, 1, 2, 4}), to);
}

/// Extends the filled part [begin, end) of an axis of `y` to its end, by copying from that part.
/// `size` is that of the data, which the padding repeats.
void extend(Routine& routine, std::string_view mode, const Operand& y, size_t axis, int64_t size,
            int64_t begin, int64_t end) {
  if (mode == "edge" || size == 1)
    return routine.copy(y.sliced(axis, end - 1, 1), y.sliced(axis, end, y.shape[axis] - end));
  // A mirror leaves out the element at its edge. Each round takes all whole periods that there are.
  const int64_t skipped = mode == "reflect" ? 1 : 0;
  for (int64_t count = 0; end < y.shape[axis]; end += count) {
    const int64_t periods = (end - begin - skipped) / (size - skipped) * (size - skipped);
    count = std::min(periods, y.shape[axis] - end);
    routine.copy(
        skipped > 0 ? y.sliced(axis, end - 2, count, -1) : y.sliced(axis, end - periods, count),
        y.sliced(axis, end, count));
  }
}

Operand pad_value(const BindContext& node, Routine& routine) {
  if (node.has_input(2) && node.in(2).size() > 0) return node.in(2).broadcast_to({});
  const auto* value = node.attributes().find<float>("value");
  return routine.scalar(node.type(0), value != nullptr ? *value : 0);
}

void pad(const BindContext& node, Routine& routine) {
  const std::string_view mode = node.attributes().text("mode");
  Operand kept = node.in(0);
  Operand filled = node.out();
  Shape starts;
  for (size_t axis = 0; const PadAxis& amounts : pad_axes(node)) {
    const int64_t begin = amounts.begin.number();
    const int64_t cropped =
        std::min<int64_t>(begin, 0) + std::min<int64_t>(amounts.end.number(), 0);
    const int64_t count = std::max<int64_t>(kept.shape[axis] + cropped, 0);
    kept = kept.sliced(axis, std::max<int64_t>(-begin, 0), count);
    filled = filled.sliced(axis++, starts.emplace_back(std::max<int64_t>(begin, 0)), count);
  }
  const Operand filler = mode == "constant" ? pad_value(node, routine) : Operand{};
  if (kept.size() == 0) return routine.copy(filler, node.out());
  routine.copy(kept, filled);

  // Inner axes have the shortest runs, so they go first, while there is the least to extend.
  for (const Layout order = node.out().layout(); const size_t axis : std::views::reverse(order)) {
    const int64_t size = kept.shape[axis];
    const int64_t length = node.out().shape[axis];
    const int64_t start = starts[axis];
    filled = filled.sliced(axis, -start, length);
    if (mode == "constant") {
      routine.copy(filler, filled.sliced(axis, 0, start));
      routine.copy(filler, filled.sliced(axis, start + size, length - start - size));
    } else {
      extend(routine, mode, filled, axis, size, start, start + size);
      extend(routine, mode, filled.sliced(axis, length - 1, length, -1), axis, size, 0,
             length - start);
    }
  }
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
      {.op = "onnxrun.MovingSlice", .bind = moving_slice, .allocates = true},
  };
}

}  // namespace onnxrun
