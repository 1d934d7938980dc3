// The memory that a run works in, which all its segments and subgraphs share.
#pragma once

#include <list>

#include "graph/core/memory.h"

namespace onnxrun {

class Workspace {
 public:
  /// A part of the arena that holds a tensor which outlives its segment.
  struct Pin {
    size_t offset;
    size_t bytes;
    /// The arena as it was when the pin was made.
    std::shared_ptr<std::byte> memory;

    std::byte* address() const { return memory.get() + offset; }
  };

  /// Makes room. Pinned tensors stay where they are, and keep their offsets to themselves.
  void reserve(size_t arena_bytes, size_t scratch_bytes);
  /// What that would add to the run's budget.
  size_t cost_of(size_t arena_bytes, size_t scratch_bytes) const {
    return arena_.cost_of(arena_bytes) + scratch_.cost_of(scratch_bytes);
  }

  const Buffer& arena() const { return arena_; }
  std::byte* scratch() const { return scratch_.data(); }

  /// The pin lasts as long as the tensor or a copy of it, which must not outlive the workspace.
  Tensor pin(size_t offset, DType type, Shape shape);
  const std::list<Pin>& pins() const { return pins_; }

 private:
  /// Gives back all that is not pinned of memory that the arena has outgrown.
  void shed(const std::shared_ptr<std::byte>& memory, size_t begin, size_t end) const;

  Buffer arena_;
  Buffer scratch_;
  /// By offset.
  std::list<Pin> pins_;
};

}  // namespace onnxrun
