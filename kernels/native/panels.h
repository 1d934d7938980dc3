// The right operand of a matrix product, cut into strips of columns that fit the registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "graph/core/rounding.h"
#include "kernels/core/implementation.h"
#include "kernels/simd/int16.h"

namespace onnxrun {

/// What can be expected to stay in the second-level cache.
inline constexpr int64_t cached_floats = 1 << 16;

struct Panel {
  int64_t group;
  int64_t column;  ///< Its first, within the group.
  int64_t width;
  int64_t padded_width;
  int64_t offset;  ///< Of its data, in elements.
};

/// Panels of nearly equal width for `groups` matrices, each `depth` by `columns`, one after
/// another.
struct PanelLayout {
  PanelLayout() = default;
  PanelLayout(int64_t groups, int64_t matrix_depth, int64_t matrix_columns);
  /// For matrices with a run of `length` rows for each tap, which may be converted to int16.
  static PanelLayout in_runs(int64_t groups, int64_t taps, int64_t length, int64_t columns,
                             bool is_int16);
  /// As quantized weights have them: all padded to one width.
  static PanelLayout quantized(int64_t groups, int64_t depth, int64_t columns);

  bool is_int16() const { return int16_length > 0; }
  /// That of the matrices before any conversion.
  int64_t float_depth() const;
  auto* inner_loop() const { return is_int16() ? simd::multiply_int16 : simd::multiply; }

  /// Fills one of the panels, which begin at `to`, with the floats that `pack` writes.
  void fill(const Panel& panel, void* to, const std::function<void(float*)>& pack) const;
  /// Likewise from floats that are packed already, if they are to be int16.
  void convert(const Panel& panel, const float* floats, void* to) const;

  /// For int16, this and all offsets count words.
  int64_t depth = 0;
  int64_t columns = 0;
  std::vector<Panel> panels;
  int64_t size = 0;  ///< In elements.
  /// The floats in each run that is converted to int16, or 0.
  int64_t int16_length = 0;
};

/// Floats that need not be aligned, as those in a mapped file are not.
struct MatrixSource {
  const void* data;
  int64_t row_stride;
  int64_t column_stride;
  /// Its rows may run over channels and then over so many taps, if `row_stride` is 1. They are
  /// packed by tap, and then by channel.
  int64_t taps = 1;

  MatrixSource advanced(int64_t elements) const {
    return {static_cast<const std::byte*>(data) + (elements * 4), row_stride, column_stride, taps};
  }
};

/// Fills one panel from the matrix of its group.
void pack_panel(const MatrixSource& source, int64_t depth, const Panel& panel, float* to);

/// Calls `body(panel)` for each, on all threads.
void for_each_panel(const PanelLayout& layout, const std::function<void(const Panel&)>& body);

/// Gives the matrix of a group, from the address of the weights.
using Locate = std::function<MatrixSource(const void* weights, int64_t group)>;

/// Of float32 matrices.
Packing panel_packing(const PanelLayout& layout, Locate locate);

/// Matrices in panels, whose elements may be of any type.
struct Panels {
  PanelLayout layout;
  Place data;
};

}  // namespace onnxrun
