// A strided view of memory whose address is known only when a kernel runs.
#pragma once

#include <onnxrun/tensor.h>

#include <cstddef>

#include "kernels/core/layout.h"

namespace onnxrun {

struct Place {
  enum class Space { input, output, scratch, fixed };

  Space space = Space::fixed;
  size_t index = 0;               ///< Which input or output.
  const void* address = nullptr;  ///< Of fixed memory.
  ptrdiff_t offset = 0;           ///< In bytes.
};

/// The addresses of one execution.
struct Call {
  const void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  std::byte* scratch = nullptr;
  /// Where a kernel whose output sizes depend on data puts the tensors that it allocates.
  Tensor* results = nullptr;
  /// Nothing will read input 0 again, so such a kernel may take a sequence's items out of it.
  bool is_input_spent = false;

  template <class T = std::byte>
  T* at(const Place& place) const {
    const void* base = place.address;
    if (place.space == Place::Space::input) base = inputs[place.index];
    if (place.space == Place::Space::output) base = outputs[place.index];
    if (place.space == Place::Space::scratch) base = scratch;
    return reinterpret_cast<T*>(static_cast<std::byte*>(const_cast<void*>(base)) + place.offset);
  }
};

struct Operand {
  DType type = DType::undefined;
  Shape shape;
  Shape strides;  ///< In elements. 0 repeats an element, and a negative one runs backwards.
  Place place;

  static Operand dense(DType type, Shape shape, const Layout& layout, Place place);

  size_t rank() const { return shape.size(); }
  /// The number of elements on the axes [first, last).
  int64_t size(size_t first = 0, size_t last = SIZE_MAX) const;
  /// Whether it is dense in that order. Axes of size 1 may be anywhere.
  bool has_layout(const Layout& layout) const;
  /// Its axes by falling stride.
  Layout layout() const;

  /// Axis i of the result is axis `order[i]`.
  Operand permuted(const Layout& order) const;
  Operand sliced(size_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Operand broadcast_to(const Shape& target) const;
  /// With a new axis of size 1 at `axis`.
  Operand unsqueezed(size_t axis) const;
  /// With `axis` as two axes, of which the inner has size `inner`.
  Operand split(size_t axis, int64_t inner) const;
  /// Requires row-major layout.
  Operand reshaped(Shape new_shape) const;
  /// With axes of size 1 in front, up to that rank.
  Operand with_rank(size_t wanted) const;

  /// Its own order of axes, but with those in [first, last) innermost.
  Layout layout_ending_in(size_t first, size_t last) const;
  /// Borrows its memory. Requires row-major layout.
  Tensor tensor(const Call& call) const { return Tensor::borrow(type, shape, call.at(place)); }
};

}  // namespace onnxrun
