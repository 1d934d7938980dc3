#include "kernels/core/operand.h"

#include <algorithm>

namespace onnxrun {

Operand Operand::dense(DType type, Shape shape, const Layout& layout, Place place) {
  Shape strides = strides_of(shape, layout);
  return {type, std::move(shape), std::move(strides), place};
}

int64_t Operand::size(size_t first, size_t last) const {
  int64_t count = 1;
  for (size_t axis = first; axis < std::min(last, rank()); ++axis) count *= shape[axis];
  return count;
}

bool Operand::has_layout(const Layout& layout) const {
  const Shape wanted = strides_of(shape, layout);
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != wanted[axis]) return false;
  }
  return true;
}

Layout Operand::layout() const {
  Layout order = spelled_out({}, rank());
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return strides[a] > strides[b]; });
  return order;
}

Operand Operand::permuted(const Layout& order) const {
  Operand result = *this;
  for (size_t i = 0; i < order.size(); ++i) {
    result.shape[i] = shape[order[i]];
    result.strides[i] = strides[order[i]];
  }
  return result;
}

Operand Operand::sliced(size_t axis, int64_t start, int64_t count, int64_t step) const {
  Operand result = *this;
  result.place.offset += start * strides[axis] * static_cast<ptrdiff_t>(size_of(type));
  result.shape[axis] = count;
  result.strides[axis] *= step;
  return result;
}

Operand Operand::broadcast_to(const Shape& target) const {
  Operand result{type, target, Shape(target.size(), 0), place};
  for (size_t back = 1; back <= std::min(rank(), target.size()); ++back) {
    if (shape[rank() - back] != 1) result.strides[target.size() - back] = strides[rank() - back];
  }
  return result;
}

Operand Operand::unsqueezed(size_t axis) const {
  Operand result = *this;
  const auto at = static_cast<ptrdiff_t>(axis);
  result.shape.insert(result.shape.begin() + at, 1);
  result.strides.insert(result.strides.begin() + at,
                        axis < rank() ? shape[axis] * strides[axis] : 1);
  return result;
}

Operand Operand::split(size_t axis, int64_t inner) const {
  Operand result = unsqueezed(axis);
  result.shape[axis] = shape[axis] / inner;
  result.strides[axis] = strides[axis] * inner;
  result.shape[axis + 1] = inner;
  return result;
}

Operand Operand::reshaped(Shape new_shape) const {
  return dense(type, std::move(new_shape), {}, place);
}

Operand Operand::with_rank(size_t wanted) const {
  Operand result = *this;
  while (result.rank() < wanted) result = result.unsqueezed(0);
  return result;
}

Layout Operand::layout_ending_in(size_t first, size_t last) const {
  Layout order = layout();
  std::ranges::stable_partition(order, [&](size_t axis) { return axis < first || axis >= last; });
  return order;
}

}  // namespace onnxrun
