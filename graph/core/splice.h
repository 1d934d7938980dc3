// Cutting and joining whole tensors of any type, for sequences and loops. Results own their memory.
#pragma once

#include <onnxrun/tensor.h>

#include <span>

namespace onnxrun {

/// The positions, which must exist, along an axis.
Tensor take(const Tensor& tensor, size_t axis, std::span<const int64_t> positions);
Tensor take_range(const Tensor& tensor, size_t axis, int64_t start, int64_t count);
/// One position, without the axis.
Tensor take_one(const Tensor& tensor, size_t axis, int64_t position);

/// Joins one tensor or more along an axis that they have, or along a new one. A negative axis
/// counts from the back. These throw a Fault if the parts do not match.
Tensor concatenate(std::span<const Tensor> parts, int64_t axis);
Tensor stack(std::span<const Tensor> parts, int64_t axis);

/// An axis as counted from the front. Throws a Fault if there is no such axis.
size_t normalize_axis(int64_t axis, size_t rank);

}  // namespace onnxrun
