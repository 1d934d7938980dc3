// The one source of tensor memory.
#pragma once

#include <onnxrun/tensor.h>

#include <cstddef>
#include <memory>

namespace onnxrun {

inline constexpr size_t memory_alignment = 64;

constexpr size_t aligned(size_t bytes) {
  return (bytes + memory_alignment - 1) / memory_alignment * memory_alignment;
}

/// Aligned, uninitialised memory.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// How many bytes `allocate` has handed to this thread so far.
size_t bytes_allocated_by_this_thread();

/// The product of the sizes. Throws if one is negative, or if no memory could hold that many.
int64_t element_count(const Shape& shape);

Tensor uninitialized_tensor(DType type, Shape shape);

/// Of any type, objects included.
void copy_elements(DType type, const void* from, void* to, int64_t count);

/// A tensor that owns a copy of the data. The items of a sequence stay shared.
Tensor clone(const Tensor& tensor);

/// Memory that is kept from run to run.
class Buffer {
 public:
  /// Makes room for `bytes`. Growing discards the contents.
  void reserve(size_t bytes);

  std::byte* data() const { return data_.get(); }

 private:
  std::shared_ptr<std::byte> data_;
  size_t capacity_ = 0;
};

}  // namespace onnxrun
