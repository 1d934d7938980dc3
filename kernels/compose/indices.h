// Reading the indices in input 1, for the operators that gather and scatter. Each is checked before
// use.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "graph/core/rounding.h"
#include "kernels/core/kernel.h"
#include "kernels/core/threads.h"
#include "shape/rules/parameters.h"

namespace onnxrun {

/// An index as a position from the front.
inline int64_t checked_position(int64_t index, size_t axis, int64_t size) {
  const int64_t position = index < 0 ? index + size : index;
  if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(size)) [[unlikely]]
    throw index_out_of_range(index, axis, size);
  return position;
}

/// Copies `bytes`. The usual sizes of one element are spared the call.
inline void copy_bytes(const std::byte* from, std::byte* to, size_t bytes) {
  switch (bytes) {
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, bytes);
  }
}

/// Copies the rows at `positions`, each of `bytes`, one after another.
void copy_rows(const std::byte* from, std::span<const int64_t> positions, int64_t bytes,
               std::byte* to);

/// Takes those positions along an axis of row-major `x`, on all threads.
void gather_along(const Call& call, const Operand& x, size_t axis,
                  std::span<const int64_t> positions, std::byte* to);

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
    const int64_t blocks = divide_up(inner_.count, block);
    const auto visit = [&](int64_t begin, int64_t end) {
      // Locals, since the body's stores might else change any of them.
      const Body own = body;
      const int64_t* const indices = call.at<int64_t>(indices_);
      const int64_t inner = inner_.count;
      const int64_t size = size_;
      const int64_t stride = stride_;
      std::array<int64_t, block> offsets;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t outer = task / blocks;
        const int64_t first = task % blocks * block;
        const int64_t count = std::min(block, inner - first);
        const int64_t base = outer_.offset_of(outer);
        for (int64_t i = 0; i < count; ++i) offsets[i] = base + inner_.offset_of(first + i);
        const int64_t rows_end = (outer + 1) * length_ * inner;
        int64_t row = (outer * length_ * inner) + first;
        for (; inner == 1 && row < rows_end; ++row)
          own(row, base + (checked_position(indices[row], axis_, size) * stride));
        for (; row < rows_end; row += inner) {
          for (int64_t i = 0; i < count; ++i)
            own(row + i, offsets[i] + (checked_position(indices[row + i], axis_, size) * stride));
        }
      }
    };
    parallel_for(outer_.count * blocks, length_ * std::min(inner_.count, block), visit);
  }

 private:
  /// The axes of the indices that come before or after the indexed one, as they lie in the data.
  struct Span {
    Span(const Shape& shape, const Shape& strides, size_t first, size_t last);

    int64_t offset_of(int64_t number) const {
      int64_t offset = 0;
      for (const auto& [size, stride] : wrapping) {
        offset += number % size * stride;
        number /= size;
      }
      return offset + (number * outermost_stride);
    }

    int64_t count = 1;
    /// Sizes and strides, innermost first. Empty where indices and data have the same sizes.
    std::vector<std::pair<int64_t, int64_t>> wrapping;
    int64_t outermost_stride = 0;
  };

  Place indices_;
  size_t axis_;
  int64_t length_;  ///< Of the indices along the axis.
  int64_t size_;    ///< Of the data along it.
  int64_t stride_;
  Span outer_;
  Span inner_;
};

}  // namespace onnxrun
