// Visiting each element of a tensor of any rank.
#pragma once

#include <cstdint>
#include <span>

namespace onnxrun {

/// Steps to the next index in row-major order. Returns false after the last.
inline bool next_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace onnxrun
