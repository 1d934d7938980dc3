// Reading the indices in input 1, for the operators that gather and scatter. Each is checked before
// use.
#pragma once

#include <algorithm>
#include <cstring>

#include "graph/core/rounding.h"
#include "kernels/core/kernel.h"
#include "kernels/core/threads.h"
#include "shape/rules/parameters.h"

namespace onnxrun {

/// An index as a position from the front.
inline int64_t checked_position(int64_t index, size_t axis, int64_t size) {
  if (index < -size || index >= size) throw index_out_of_range(index, axis, size);
  return index < 0 ? index + size : index;
}

/// Copies `bytes`. The usual sizes of one element are spared the call.
inline void copy_bytes(const std::byte* from, std::byte* to, size_t bytes) {
  switch (bytes) {
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, bytes);
  }
}

/// As int64 positions from the front.
Operand checked_positions(const BindContext& node, Routine& routine, size_t axis);

/// The slices of row-major data that tuples of indices pick.
struct Slices {
  Place numbers;
  int64_t count;
  int64_t length;  ///< In elements.
};

Slices checked_slices(const BindContext& node, Routine& routine);

/// Indices that each replace one coordinate of an element of `data`.
class ElementIndices {
 public:
  ElementIndices(const BindContext& node, Routine& routine, const Operand& data);

  /// Calls `body(i, offset)` with the number of each index and the offset of its element. Indices
  /// that may pick the same element come in order, and on one thread.
  template <class Body>
  void for_each(const Call& call, const Body& body) const {
    constexpr int64_t block = 256;
    const int64_t inner = std::ssize(inner_offsets_);
    const int64_t blocks = divide_up(inner, block);
    const int64_t* indices = call.at<int64_t>(indices_);
    parallel_for(std::ssize(outer_offsets_) * blocks, length_ * std::min(inner, block),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t outer = task / blocks;
                     const int64_t first = task % blocks * block;
                     for (int64_t row = outer * length_ * inner;
                          row < (outer + 1) * length_ * inner; row += inner) {
                       for (int64_t i = first; i < std::min(first + block, inner); ++i)
                         body(row + i,
                              outer_offsets_[outer] + inner_offsets_[i] +
                                  (checked_position(indices[row + i], axis_, size_) * stride_));
                     }
                   }
                 });
  }

 private:
  Place indices_;
  size_t axis_;
  int64_t length_;  ///< Of the indices along the axis.
  int64_t size_;    ///< Of the data along it.
  int64_t stride_;
  std::vector<int64_t> outer_offsets_;
  std::vector<int64_t> inner_offsets_;
};

}  // namespace onnxrun
