// Rebuilds a tensor one axis at a time from tables, for Resize and for pools.
#pragma once

#include <vector>

#include "kernels/core/routine.h"
#include "kernels/simd/blends.h"

namespace onnxrun {

/// Copies of it share the tables, which start uninitialised.
class AxisSampling {
 public:
  /// Without taps, each position of the result is a copy of a single one.
  AxisSampling(size_t along, int64_t positions, int64_t taps_of_each = 0);

  /// For each position of the result, `taps` positions of the input, or one.
  int64_t* sources() const { return reinterpret_cast<int64_t*>(tables_.get()); }
  /// One for each tap. A tap of weight 0 is left out, but its source must be valid too.
  double* weights() const { return reinterpret_cast<double*>(sources() + entries_); }

  size_t axis;
  int64_t taps;

 private:
  int64_t entries_;
  std::shared_ptr<std::byte[]> tables_;  // NOLINT(modernize-avoid-c-arrays)
};

/// Axes without a sampling have the same size in `x` and `y`. Samplings have taps unless the blend
/// is `copy`. Integers are blended in float64, rounded and saturated.
void add_resampling(Routine& routine, std::string_view implementation, simd::Blend blend,
                    const Operand& x, std::vector<AxisSampling> samplings, const Operand& y);

}  // namespace onnxrun
