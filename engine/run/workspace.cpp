#include "engine/run/workspace.h"

#include <algorithm>

namespace onnxrun {

void Workspace::reserve(size_t arena_bytes, size_t scratch_bytes) {
  if (pins_.empty() || arena_bytes <= arena_.capacity()) {
    arena_.reserve(arena_bytes);
  } else {
    // The new memory stays untouched at the offsets of the pins, so nothing is resident twice.
    shed(arena_.memory(), 0, arena_.capacity());
    arena_.outgrow(arena_bytes);
  }
  scratch_.reserve(scratch_bytes);
}

Tensor Workspace::pin(size_t offset, DType type, Shape shape) {
  const auto next = std::ranges::lower_bound(pins_, offset, {}, &Pin::offset);
  const auto pin =
      pins_.insert(next, {offset, element_count(shape) * size_of(type), arena_.memory()});
  const auto unpin = [this, pin](const void*) {
    const Pin gone = std::move(*pin);
    pins_.erase(pin);
    if (gone.memory != arena_.memory()) shed(gone.memory, gone.offset, gone.offset + gone.bytes);
  };
  return Tensor::borrow(type, std::move(shape), pin->address(), {pin->address(), unpin});
}

void Workspace::shed(const std::shared_ptr<std::byte>& memory, size_t begin, size_t end) const {
  for (const Pin& pin : pins_) {
    if (pin.memory != memory) continue;
    discard_pages(memory.get() + begin, memory.get() + std::min(pin.offset, end));
    begin = std::max(begin, pin.offset + pin.bytes);
  }
  discard_pages(memory.get() + begin, memory.get() + end);
}

}  // namespace onnxrun
