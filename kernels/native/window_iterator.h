// The positions of a sliding window, and the taps that it reads at each.
#pragma once

#include <vector>

#include "kernels/core/routine.h"
#include "kernels/simd/product.h"
#include "shape/rules/parameters.h"

namespace onnxrun {

using simd::most_masked_taps;

/// A block of positions that the channelwise loops can cut into their groups with none left over.
inline constexpr int64_t channelwise_block = 24;

int64_t tap_count(const Window& window);

/// Whether each position reads its own pixel alone.
bool is_pointwise(const Window& window);

/// A float32 copy of `x` in which the window's padding is real, and filled with `filler`. It takes
/// that padding out of `window`.
Operand with_real_padding(Routine& routine, const Operand& x, Window& window, const Layout& layout,
                          float filler = 0);

class WindowIterator {
 public:
  /// Over the images and pixels of `y`. Taps are in the order of ONNX's weights.
  WindowIterator(const Window& window, const Operand& x, const Operand& y);

  int64_t size() const { return size_; }
  bool meets_padding() const { return meets_padding_; }
  const std::vector<int64_t>& tap_offsets() const { return tap_offsets_; }

  void positions(int64_t first, int64_t count, simd::Position* out) const;

 private:
  struct Axis {
    int64_t source_step;
    int64_t target_step;
    /// For each position, the taps that this axis puts outside.
    std::vector<uint64_t> outside;
  };

  std::vector<Axis> axes_;
  int64_t origin_ = 0;
  int64_t size_;

  bool meets_padding_ = false;
  std::vector<int64_t> tap_offsets_;
};

}  // namespace onnxrun
