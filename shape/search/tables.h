// Constants whose elements follow from their indices, so that they can be made again at any size.
#pragma once

#include <onnxrun/tensor.h>

#include <optional>
#include <vector>

namespace onnxrun {

bool repeats_along(const Tensor& constant, size_t axis);

/// Whether it counts from 0 along that axis. A lone 0 in a list is too common to mean anything.
bool is_range(const Tensor& constant, size_t axis);

/// What each step along the axis adds, if the constant is a grid of cells: it counts up in whole
/// steps from about 0. Coordinates that are scaled by the size do not. The axis has size 1 there.
std::optional<Tensor> steps_along(const Tensor& constant, size_t axis);

/// The values below, on and above the diagonal of square masks, if each of those has one value.
std::optional<Tensor> triangle_values(const Tensor& constant);

}  // namespace onnxrun
