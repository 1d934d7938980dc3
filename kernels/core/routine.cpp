#include "kernels/core/routine.h"

#include <algorithm>

#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "kernels/core/map.h"
#include "kernels/core/transpose.h"

namespace onnxrun {

void Routine::add(std::string_view implementation, Action action) {
  actions_.push_back(std::move(action));
  if (std::ranges::count(implementations_, implementation) == 0) {
    implementations_.emplace_back(implementation);
  }
}

Operand Routine::temporary(DType type, Shape shape, const Layout& layout) {
  const Place place{.space = Place::Space::scratch,
                    .offset = static_cast<ptrdiff_t>(scratch_bytes_)};
  scratch_bytes_ += aligned(element_count(shape) * size_of(type));
  return Operand::dense(type, std::move(shape), layout, place);
}

Operand Routine::constant(Tensor tensor) {
  const Tensor& kept = constants_.emplace_back(std::move(tensor));
  return Operand::dense(kept.type(), kept.shape(), {}, {.address = kept.data()});
}

Operand Routine::scalar(DType type, double value) {
  Tensor tensor(type, {});
  if (value != 0) write_element(type, tensor.mutable_data(), 0, value);
  return constant(tensor);
}

void Routine::copy(const Operand& from, const Operand& to) {
  if (to.size() == 0) return;
  const Operand source = from.broadcast_to(to.shape);
  if (!try_transposition(*this, source, to)) add_strided_copy(*this, source, to);
}

Operand Routine::read_as(const Operand& operand, DType type, const Layout& layout) {
  if (operand.type == type && operand.has_layout(layout)) {
    return Operand::dense(type, operand.shape, layout, operand.place);
  }
  Operand staged = temporary(type, operand.shape, layout);
  copy(operand, staged);
  return staged;
}

void Routine::write_as(const Operand& operand, DType type, const Layout& layout,
                       const std::function<void(const Operand&)>& produce) {
  if (operand.type == type && operand.has_layout(layout)) {
    produce(Operand::dense(type, operand.shape, layout, operand.place));
    return;
  }
  const Operand staged = temporary(type, operand.shape, layout);
  produce(staged);
  copy(staged, operand);
}

std::string Routine::implementation() const { return join(implementations_, " + "); }

}  // namespace onnxrun
