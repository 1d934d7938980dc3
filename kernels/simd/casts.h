// Conversions between dense arrays of the pairs of types that models convert most.
#pragma once

#include "graph/core/types.h"

namespace onnxrun::simd {

template <class From, class To>
inline constexpr bool has_cast =
    !std::is_same_v<From, To> && (std::is_same_v<From, float> || std::is_same_v<To, float> ||
                                  (std::is_same_v<From, double> && std::is_same_v<To, uint8_t>) ||
                                  (std::is_same_v<From, int32_t> && std::is_same_v<To, int64_t>) ||
                                  (std::is_same_v<From, int64_t> && std::is_same_v<To, int32_t>));

using Cast = void (*)(const void* from, void* to, int64_t count);

/// It gives what `convert` gives, but for the payload of a NaN. Null unless `has_cast`.
Cast cast_between(DType from, DType to);

}  // namespace onnxrun::simd
