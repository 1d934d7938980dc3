#include "kernels/compose/indices.h"

#include <utility>

namespace onnxrun {
namespace {

/// For each index of the axes [first, last) of `shape`, in row-major order.
std::vector<int64_t> offsets_of(const Shape& shape, const Shape& strides, size_t first,
                                size_t last) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = first; axis < last; ++axis) {
    for (const int64_t outer : std::exchange(offsets, {})) {
      for (int64_t i = 0; i < shape[axis]; ++i) offsets.push_back(outer + (i * strides[axis]));
    }
  }
  return offsets;
}

}  // namespace

Operand checked_positions(const BindContext& node, Routine& routine, size_t axis) {
  const Operand indices = routine.read_as(node.in(1), DType::int64);
  Operand positions = routine.temporary(DType::int64, indices.shape);
  routine.add("gather",
              [=, size = node.in(0).shape[axis], count = indices.size()](const Call& call) {
                const auto* given = call.at<int64_t>(indices.place);
                std::transform(given, given + count, call.at<int64_t>(positions.place),
                               [&](int64_t index) { return checked_position(index, axis, size); });
              });
  return positions;
}

Slices checked_slices(const BindContext& node, Routine& routine) {
  const Operand tuples = routine.read_as(node.in(1), DType::int64);
  const Shape& shape = node.in(0).shape;
  const size_t first = batch_dims(node);
  const size_t last = first + tuples.shape.back();
  const int64_t count = tuples.size(0, tuples.rank() - 1);
  const int64_t per_batch = tuples.size(first, tuples.rank() - 1);
  const Slices slices{routine.temporary(DType::int64, {count}).place, count, node.in(0).size(last)};
  routine.add("gather", [=](const Call& call) {
    const int64_t* index = call.at<int64_t>(tuples.place);
    for (int64_t i = 0; i < count; ++i) {
      int64_t number = i / per_batch;
      for (size_t axis = first; axis < last; ++axis)
        number = (number * shape[axis]) + checked_position(*index++, axis, shape[axis]);
      call.at<int64_t>(slices.numbers)[i] = number;
    }
  });
  return slices;
}

ElementIndices::ElementIndices(const BindContext& node, Routine& routine, const Operand& data)
    : indices_(routine.read_as(node.in(1), DType::int64).place),
      axis_(node.axis()),
      length_(node.in(1).shape[axis_]),
      size_(data.shape[axis_]),
      stride_(data.strides[axis_]),
      outer_offsets_(offsets_of(node.in(1).shape, data.strides, 0, axis_)),
      inner_offsets_(offsets_of(node.in(1).shape, data.strides, axis_ + 1, data.rank())) {}

}  // namespace onnxrun
