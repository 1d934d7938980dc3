#include "graph/core/memory.h"

#include <malloc.h>
#include <onnxrun/error.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

// Vector kernels, oneDNN's among them, have been known to read a little past a buffer's end.
constexpr size_t spare_bytes = 64;
constexpr size_t huge_page = size_t{2} << 20;
// Leaves room to multiply a count by the size of an element.
constexpr int64_t max_elements = int64_t{1} << 56;

thread_local size_t allocated_bytes = 0;
thread_local MemoryBudget* budget = nullptr;

}  // namespace

/// The deleter of a block, which knows what the block has cost whom.
struct Charge {
  std::shared_ptr<std::atomic<size_t>> payer;
  size_t cost = 0;

  /// Has this thread's budget, if there is one, pay for so many bytes in all.
  void raise_to(size_t bytes) {
    if (budget == nullptr) return;
    if (payer != budget->held_) *this = {budget->held_};
    const size_t more = std::max(bytes, cost) - cost;
    MemoryBudget::require_room(more);
    *payer += more;
    cost += more;
  }

  size_t paid_by_this_thread() const {
    return budget != nullptr && payer == budget->held_ ? cost : 0;
  }

  void refund() {
    if (payer) *payer -= std::exchange(cost, 0);
  }

  void operator()(std::byte* block) {
    refund();
    std::free(block);
  }
};

#if __has_feature(address_sanitizer) || defined(__SANITIZE_ADDRESS__)
const bool can_poison = true;
#else
const bool can_poison = false;
#endif

void poison(const void* start, size_t bytes) { ASAN_POISON_MEMORY_REGION(start, bytes); }
void unpoison(const void* start, size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(start, bytes); }

MemoryBudget::MemoryBudget(size_t limit) : limit_(limit), outer_(budget) {
  if (limit == 0) return;
  if (outer_ != nullptr) limit_ = std::min(limit_, outer_->limit_);
  held_ = std::make_shared<std::atomic<size_t>>(0);
  budget = this;
}

MemoryBudget::~MemoryBudget() { budget = outer_; }

void MemoryBudget::require_room(size_t bytes) {
  if (budget == nullptr || *budget->held_ + bytes <= budget->limit_) return;
  throw Error(ErrorKind::memory,
              format("{} bytes more would pass the memory limit of {}, of which {} are in use",
                     bytes, budget->limit_, held()));
}

size_t MemoryBudget::held() { return budget != nullptr ? budget->held_->load() : 0; }

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void discard_pages(std::byte* begin, std::byte* end) {
  const auto page = static_cast<size_t>(getpagesize());
  void* first = begin;
  auto bytes = static_cast<size_t>(std::max(begin, end) - begin);
  if (std::align(page, page, first, bytes) != nullptr)
    madvise(first, bytes / page * page, MADV_DONTNEED);
}

/// The budget pays only for the part that is `in_use`.
static std::shared_ptr<std::byte> allocate(size_t bytes, size_t in_use) {
  Charge charge;
  charge.raise_to(in_use);
  const bool huge = bytes >= huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : memory_alignment, bytes + spare_bytes) != 0) {
    charge(nullptr);
    throw Error(ErrorKind::memory, format("cannot allocate {} bytes", bytes));
  }
#ifdef MADV_HUGEPAGE
  // Fewer page faults at first touch, and fewer TLB misses ever after.
  if (huge) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  allocated_bytes += bytes;
  auto* const start = static_cast<std::byte*>(memory);
  poison(start + bytes, spare_bytes);
  return {start, std::move(charge)};
}

std::shared_ptr<std::byte> allocate(size_t bytes) { return allocate(bytes, bytes); }

size_t bytes_allocated_by_this_thread() { return allocated_bytes; }

int64_t element_count(const Shape& shape) {
  int64_t extent = 1;  // Ignores zeros, so that the strides of an empty tensor fit too.
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw Error(ErrorKind::argument, format("shape {} has a negative size", shape));
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(extent, size, &extent) || extent > max_elements) {
      throw Error(ErrorKind::memory, format("shape {} has too many elements", shape));
    }
  }
  return empty ? 0 : extent;
}

Tensor uninitialized_tensor(DType type, Shape shape) {
  if (holds_objects(type)) return {type, std::move(shape)};
  auto memory = allocate(static_cast<size_t>(element_count(shape)) * size_of(type));
  const void* data = memory.get();
  return Tensor::borrow(type, std::move(shape), data, std::move(memory));
}

void copy_elements(DType type, const void* from, void* to, int64_t count) {
  if (type == DType::string) {
    std::copy_n(static_cast<const std::string*>(from), count, static_cast<std::string*>(to));
  } else if (holds_tensors(type)) {
    std::copy_n(static_cast<const Tensor*>(from), count, static_cast<Tensor*>(to));
  } else if (count > 0) {
    std::memcpy(to, from, count * size_of(type));
  }
}

Tensor clone(const Tensor& tensor) {
  if (tensor.type() == DType::undefined) return {};
  Tensor copy = uninitialized_tensor(tensor.type(), tensor.shape());
  copy_elements(tensor.type(), tensor.data(), copy.mutable_data(), tensor.size());
  return copy;
}

bool is_sole_owner(const Tensor& tensor) { return tensor.data_.use_count() == 1; }

bool are_identical(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape() || a.type() == DType::undefined ||
      holds_tensors(a.type()))
    return false;
  if (a.type() == DType::string)
    return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  return a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

void Buffer::reserve(size_t bytes) {
  // What is kept from an earlier run counts too, or else retrying would get past any limit.
  if (data_ && bytes <= capacity_) return std::get_deleter<Charge>(data_)->raise_to(bytes);
  data_.reset();  // First, so that the old and the new never coexist.
  capacity_ = 0;
  data_ = allocate(bytes);
  capacity_ = bytes;
}

void Buffer::outgrow(size_t bytes) {
  if (data_) std::get_deleter<Charge>(data_)->refund();
  // With steps of a fixed ratio, all the old blocks together stay in proportion to the newest.
  const size_t capacity = std::max(bytes, capacity_ + (capacity_ / 2));
  data_ = allocate(capacity, bytes);
  capacity_ = capacity;
}

size_t Buffer::cost_of(size_t bytes) const {
  const size_t paid = data_ ? std::get_deleter<Charge>(data_)->paid_by_this_thread() : 0;
  return std::max(bytes, paid) - paid;
}

}  // namespace onnxrun
