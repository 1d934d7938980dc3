#include "kernels/native/unfold.h"

#include <algorithm>

#include "graph/core/index.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/native/matrices.h"

namespace onnxrun {
namespace {

/// Zeros that hold the tensor with its padding, and every window.
struct Canvas {
  Operand whole;
  Operand interior;
  Operand windows;

  Canvas(Routine& routine, DType type, const Shape& image, const Window& window) {
    Shape shape = image;
    for (size_t i = 2; const WindowAxis& axis : window) {
      shape[i] =
          max(axis.pad_begin + image[i], ((axis.output - 1) * axis.stride) + axis.span()).number();
      ++i;
    }
    whole = interior = windows = routine.temporary(type, shape);
    routine.copy(routine.scalar(type, 0), whole);
    for (size_t i = 2; const WindowAxis& axis : window) {
      interior = interior.sliced(i, axis.pad_begin.number(), image[i]);
      windows = windows.sliced(i, 0, axis.kernel.number(), axis.dilation);
      windows.shape.push_back(axis.output.number());
      windows.strides.push_back(whole.strides[i++] * axis.stride);
    }
  }
};

}  // namespace

Operand unfolded(Routine& routine, const Operand& x, const Window& window) {
  const Canvas canvas(routine, compute_type(x.type), x.shape, window);
  routine.copy(x, canvas.interior);
  return canvas.windows;
}

void add_folding(Routine& routine, const Operand& columns, const Window& window, const Operand& y) {
  const Canvas canvas(routine, compute_type(y.type), y.shape, window);
  const Operand terms = routine.read_as(columns, canvas.whole.type).reshaped(canvas.windows.shape);
  const auto taps = std::span(terms.shape).subspan(2, window.size());
  // Windows overlap, but the elements of one tap do not.
  Shape tap(taps.size(), 0);
  for (bool more = terms.size() > 0; more; more = next_index(tap, taps)) {
    Operand from = terms;
    Operand to = canvas.windows;
    for (size_t i = 0; i < tap.size(); ++i) {
      from = from.sliced(i + 2, tap[i], 1);
      to = to.sliced(i + 2, tap[i], 1);
    }
    add_binary(routine, Binary::add, to, from, to);
  }
  routine.copy(canvas.interior, y);
}

void add_filters(Routine& routine, const Operand& columns, const Operand& weights, int64_t groups,
                 const Operand& y) {
  const DType type = compute_type(y.type);
  const int64_t filters = weights.shape[0] / groups;
  const int64_t depth = weights.size(1);
  routine.write_as(y, type, {}, [&](const Operand& result) {
    add_matmul(routine, routine.read_as(weights, type).reshaped({groups, filters, depth}),
               routine.read_as(columns, type).reshaped({y.shape[0], groups, depth, y.size(2)}),
               result.reshaped({y.shape[0], groups, filters, y.size(2)}));
  });
}

Operand per_channel(const Operand& vector, size_t rank) {
  Operand view = vector;
  while (view.rank() + 1 < rank) view = view.unsqueezed(view.rank());
  return view;
}

}  // namespace onnxrun
