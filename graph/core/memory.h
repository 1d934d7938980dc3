// The one source of tensor memory.
#pragma once

#include <onnxrun/tensor.h>

#include <atomic>
#include <cstddef>
#include <memory>

namespace onnxrun {

inline constexpr size_t memory_alignment = 64;

constexpr size_t aligned(size_t bytes) {
  return (bytes + memory_alignment - 1) / memory_alignment * memory_alignment;
}

/// Aligned, uninitialised memory.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// While it lives, `allocate` refuses to let this thread hold more than `limit` bytes of what it
/// has got since. It cannot raise an outer limit, and a limit of 0 changes nothing.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit);
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;
  ~MemoryBudget();

  /// Throws unless this thread's budget has room for that much more.
  static void require_room(size_t bytes);
  /// What this thread's budget has been charged.
  static size_t held();

 private:
  friend struct Charge;

  size_t limit_;
  /// Tensors may outlive the budget, and be freed by any thread.
  std::shared_ptr<std::atomic<size_t>> held_;
  MemoryBudget* outer_;
};

/// Asks the allocator to give what is free back to the system.
void trim_heap();

/// Gives the whole pages in that range back to the system. Their contents are lost.
void discard_pages(std::byte* begin, std::byte* end);

/// Under AddressSanitizer, any access to poisoned memory is reported. Otherwise these do nothing.
extern const bool can_poison;
void poison(const void* start, size_t bytes);
void unpoison(const void* start, size_t bytes);

/// How many bytes `allocate` has handed to this thread so far.
size_t bytes_allocated_by_this_thread();

/// The product of the sizes. Throws if one is negative, or if no memory could hold that many.
int64_t element_count(const Shape& shape);

Tensor uninitialized_tensor(DType type, Shape shape);

/// Of any type, objects included.
void copy_elements(DType type, const void* from, void* to, int64_t count);

/// A tensor that owns a copy of the data. The items of a sequence stay shared.
Tensor clone(const Tensor& tensor);

/// Whether it owns its data, and no other Tensor shares that.
bool is_sole_owner(const Tensor& tensor);

/// Whether two tensors have one type, one shape and the same bits. Never true of sequences.
bool are_identical(const Tensor& a, const Tensor& b);

/// Memory that is kept from run to run.
class Buffer {
 public:
  /// Makes room for `bytes`. Growing discards the contents.
  void reserve(size_t bytes);
  /// Grows to `bytes` and some more, and lets the old memory live on, free of charge, for as long
  /// as others refer to it.
  void outgrow(size_t bytes);
  /// What making room for `bytes` would add to this thread's budget.
  size_t cost_of(size_t bytes) const;

  const std::shared_ptr<std::byte>& memory() const { return data_; }
  std::byte* data() const { return data_.get(); }
  size_t capacity() const { return capacity_; }

 private:
  std::shared_ptr<std::byte> data_;
  size_t capacity_ = 0;
};

}  // namespace onnxrun
