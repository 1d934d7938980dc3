#include "kernels/compose/indices.h"

#include <utility>

namespace onnxrun {

namespace {

/// Calls `body(bytes)`, with a constant for the usual sizes, which spares each copy a call.
template <class Body>
void with_row_size(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body(std::integral_constant<int64_t, 1>());
    case 2: return body(std::integral_constant<int64_t, 2>());
    case 3: return body(std::integral_constant<int64_t, 3>());
    case 4: return body(std::integral_constant<int64_t, 4>());
    case 8: return body(std::integral_constant<int64_t, 8>());
    default: return body(bytes);
  }
}

template <class Size>
void copy_rows_of(const std::byte* from, std::span<const int64_t> positions, Size bytes,
                  std::byte* to) {
  for (const int64_t position : positions)
    std::memcpy(std::exchange(to, to + bytes), from + (position * bytes), bytes);
}

}  // namespace

void copy_rows(const std::byte* from, std::span<const int64_t> positions, int64_t bytes,
               std::byte* to) {
  with_row_size(bytes, [&](auto size) { copy_rows_of(from, positions, size, to); });
}

void gather_along(const Call& call, const Operand& x, size_t axis,
                  std::span<const int64_t> positions, std::byte* to) {
  const int64_t inner = x.size(axis + 1);
  with_row_size(inner * static_cast<int64_t>(size_of(x.type)), [&](auto bytes) {
    parallel_for(x.size(0, axis) * std::ssize(positions), inner, [&](int64_t begin, int64_t end) {
      // Locals, since the copies might else change any of them.
      const std::span own = positions;
      const int64_t count = std::ssize(own);
      const int64_t step = x.shape[axis] * bytes;
      std::byte* const result = to;
      const std::byte* from = call.at(x.place) + (begin / count * step);
      for (int64_t first = begin % count; begin < end; first = 0, from += step) {
        const int64_t some = std::min(count - first, end - begin);
        copy_rows_of(from, own.subspan(first, some), bytes, result + (begin * bytes));
        begin += some;
      }
    });
  });
}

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
    int64_t* numbers = call.at<int64_t>(slices.numbers);
    for (int64_t batch = 0; batch * per_batch < count; ++batch) {
      for (int64_t i = 0; i < per_batch; ++i) {
        int64_t number = batch;
        for (size_t axis = first; axis < last; ++axis)
          number = (number * shape[axis]) + checked_position(*index++, axis, shape[axis]);
        *numbers++ = number;
      }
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
