#include "graph/core/splice.h"

#include <numeric>

#include "graph/core/fault.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

int64_t size_before(const Shape& shape, size_t axis) {
  return element_count({shape.begin(), shape.begin() + static_cast<ptrdiff_t>(axis)});
}

int64_t size_after(const Shape& shape, size_t axis) {
  return element_count({shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()});
}

/// Fills a tensor from front to back.
class Filler {
 public:
  Filler(DType type, Shape shape) : result_(uninitialized_tensor(type, std::move(shape))) {}

  void append(const Tensor& from, int64_t start, int64_t count) {
    const size_t width = size_of(from.type());
    copy_elements(from.type(), static_cast<const std::byte*>(from.data()) + (start * width),
                  static_cast<std::byte*>(result_.mutable_data()) + (filled_ * width), count);
    filled_ += count;
  }

  bool is_full() const { return filled_ == result_.size(); }
  Tensor result() && { return std::move(result_); }

 private:
  Tensor result_;
  int64_t filled_ = 0;
};

/// Each part gives one run for each index of the axes before `axis`.
Tensor interleave(std::span<const Tensor> parts, size_t axis, Shape shape) {
  const int64_t runs = size_before(shape, axis);
  Filler filler(parts[0].type(), std::move(shape));
  for (int64_t run = 0; !filler.is_full(); ++run) {
    for (const Tensor& part : parts)
      filler.append(part, run * (part.size() / runs), part.size() / runs);
  }
  return std::move(filler).result();
}

Fault mismatch(std::string_view verb, std::span<const Tensor> parts, size_t index) {
  return Fault(format("cannot {} item {}, which is {}{}, with item 0, which is {}{}", verb, index,
                      parts[index].type(), parts[index].shape(), parts[0].type(),
                      parts[0].shape()));
}

}  // namespace

Tensor take(const Tensor& tensor, size_t axis, std::span<const int64_t> positions) {
  Shape shape = tensor.shape();
  const int64_t length = std::exchange(shape[axis], std::ssize(positions));
  const int64_t inner = size_after(shape, axis);
  Filler filler(tensor.type(), std::move(shape));
  for (int64_t outer = 0; !filler.is_full(); ++outer) {
    for (const int64_t position : positions)
      filler.append(tensor, ((outer * length) + position) * inner, inner);
  }
  return std::move(filler).result();
}

Tensor take_range(const Tensor& tensor, size_t axis, int64_t start, int64_t count) {
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), start);
  return take(tensor, axis, positions);
}

Tensor take_one(const Tensor& tensor, size_t axis, int64_t position) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  return take(tensor, axis, {&position, 1}).reshaped(std::move(shape));
}

Tensor concatenate(std::span<const Tensor> parts, int64_t axis) {
  Shape shape = parts[0].shape();
  const size_t joined = normalize_axis(axis, shape.size());
  int64_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].shape().size() == shape.size()) total += shape[joined] = parts[i].shape()[joined];
    if (parts[i].shape() != shape || parts[i].type() != parts[0].type())
      throw mismatch("join", parts, i);
  }
  shape[joined] = total;
  return interleave(parts, joined, std::move(shape));
}

Tensor stack(std::span<const Tensor> parts, int64_t axis) {
  Shape shape = parts[0].shape();
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].type() == DType::undefined || holds_tensors(parts[i].type()))
      throw Fault("can stack only tensors");
    if (parts[i].shape() != shape || parts[i].type() != parts[0].type())
      throw mismatch("stack", parts, i);
  }
  const size_t added = normalize_axis(axis, shape.size() + 1);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(added), std::ssize(parts));
  return interleave(parts, added, std::move(shape));
}

size_t normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) {
    throw Fault(
        format("cannot use axis {} of a tensor with {}", axis, count_of(count, "axis", "axes")));
  }
  return axis < 0 ? axis + count : axis;
}

}  // namespace onnxrun
