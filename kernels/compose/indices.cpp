#include "kernels/compose/indices.h"

#include <utility>

namespace onnxrun {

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
      outer_(node.in(1).shape, data.strides, 0, axis_),
      inner_(node.in(1).shape, data.strides, axis_ + 1, data.rank()) {}

ElementIndices::Span::Span(const Shape& shape, const Shape& strides, size_t first, size_t last) {
  int64_t run = 1;
  for (size_t axis = last; axis-- > first;) {
    if (shape[axis] == 1) continue;
    if (strides[axis] != run * outermost_stride) {
      if (run > 1) wrapping.emplace_back(std::exchange(run, 1), outermost_stride);
      outermost_stride = strides[axis];
    }
    run *= shape[axis];
    count *= shape[axis];
  }
}

}  // namespace onnxrun
