// KV caches: a decoder's output `present` is its input `past` with the new tokens appended. If the
// axis of tokens is outermost in memory, a Stream can append in place and need not copy the past.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "kernels/core/layout.h"
#include "shape/infer/inference.h"

namespace onnxrun {

struct Cache {
  /// Positions among the inputs and the outputs of the main graph.
  size_t input;
  size_t output;
  /// It begins with the axis that grows.
  Layout layout;
  ValueId past;
  /// What the node that appends makes, and then the outputs of the Ifs that hand that on.
  std::vector<ValueId> presents;
};

std::vector<Cache> find_caches(const Model& model, const Inference& facts);

/// Memory with room to grow.
class Headroom {
 public:
  /// A tensor that begins where `past` does, if that came from here and has the room.
  Tensor extend(const void* past, DType type, Shape shape);

 private:
  struct Block {
    std::weak_ptr<std::byte> memory;
    size_t capacity;
  };

  std::unordered_map<const void*, Block> blocks_;
};

}  // namespace onnxrun
