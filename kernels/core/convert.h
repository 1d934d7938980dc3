#pragma once

#include <onnxrun/dtype.h>

#include <cstddef>

namespace onnxrun {

/// Copies `count` elements. Strides are in elements.
using Converter = void (*)(const std::byte* from, int64_t from_stride, std::byte* to,
                           int64_t to_stride, int64_t count);

/// Throws a Fault if there is no conversion between the types. Narrow ones convert to float32
/// alone.
Converter converter(DType from, DType to);

}  // namespace onnxrun
