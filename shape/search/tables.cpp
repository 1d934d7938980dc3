#include "shape/search/tables.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/core/types.h"
#include "shape/dim/dim.h"

namespace onnxrun {
namespace {

bool has_numbers(const Tensor& constant) {
  return constant.data() != nullptr && constant.size() > 0 && is_arithmetic(constant.type());
}

double element(const Tensor& constant, int64_t index) {
  return read_element<double>(constant.type(), constant.data(), index);
}

int64_t stride_of(const Tensor& constant, size_t axis) {
  return product(to_dims(constant.shape()), axis + 1).number();
}

}  // namespace

bool repeats_along(const Tensor& constant, size_t axis) {
  if (constant.data() == nullptr || constant.size() == 0 || constant.type() == DType::string)
    return false;
  const auto* bytes = static_cast<const std::byte*>(constant.data());
  const size_t slice = stride_of(constant, axis) * size_of(constant.type());
  const size_t block = slice * constant.shape()[axis];
  for (size_t at = 0; at < constant.bytes(); at += block) {
    if (std::memcmp(bytes + at, bytes + at + slice, block - slice) != 0) return false;
  }
  return true;
}

bool is_range(const Tensor& constant, size_t axis) {
  if (!has_numbers(constant) || constant.type() == DType::boolean ||
      constant.shape()[axis] != constant.size())
    return false;
  for (int64_t i = 0; i < constant.size(); ++i) {
    if (element(constant, i) != static_cast<double>(i)) return false;
  }
  return constant.size() > 1 || (constant.shape().size() > 1 && constant.type() == DType::int64);
}

std::optional<Tensor> steps_along(const Tensor& constant, size_t axis) {
  Shape shape = constant.shape();
  const int64_t count = std::exchange(shape[axis], 1);
  if (!has_numbers(constant) || constant.type() == DType::boolean || count < 2) return std::nullopt;
  const int64_t stride = stride_of(constant, axis);
  Tensor steps(constant.type(), shape);
  for (int64_t line = 0; line < steps.size(); ++line) {
    const int64_t first = (line / stride * stride * count) + (line % stride);
    const double start = element(constant, first);
    const double step = element(constant, first + stride) - start;
    // A cell is known by its corner or its centre, and YOLOv5 takes half a cell off that.
    const bool is_cell = start >= -step / 2 && (start < step || start == 1);
    // Any two numbers rise evenly.
    if (step != 0 && (!is_cell || step != (count > 2 ? std::floor(step) : 1))) return std::nullopt;
    for (int64_t i = 2; i < count; ++i) {
      if (element(constant, first + (i * stride)) != start + (static_cast<double>(i) * step))
        return std::nullopt;
    }
    write_element(steps.type(), steps.mutable_data(), line, step);
  }
  return steps;
}

std::optional<Tensor> triangle_values(const Tensor& constant) {
  const Shape& shape = constant.shape();
  const int64_t side = shape.size() >= 2 ? shape.back() : 0;
  if (!has_numbers(constant) || side < 3 || shape.end()[-2] != side) return std::nullopt;
  const std::array parts = {element(constant, side), element(constant, 0), element(constant, 1)};
  for (int64_t i = 0; i < constant.size(); ++i) {
    const int64_t offset = (i % side) - (i / side % side);
    if (element(constant, i) != parts.at(std::clamp<int64_t>(offset, -1, 1) + 1))
      return std::nullopt;
  }
  Tensor values(constant.type(), {3});
  for (int64_t i = 0; const double part : parts)
    write_element(values.type(), values.mutable_data(), i++, part);
  return values;
}

}  // namespace onnxrun
