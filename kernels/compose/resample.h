// Rebuilds a tensor one axis at a time from tables, for Resize and for Pad's copying modes.
#pragma once

#include <vector>

#include "kernels/core/routine.h"

namespace onnxrun {

struct AxisSampling {
  size_t axis;
  /// For each position of the result, `taps` positions of the input.
  std::vector<int64_t> sources;
  /// One for each source. Empty if each position is a copy of a single one.
  std::vector<double> weights;
  int64_t taps = 1;
};

/// Axes without a sampling have the same size in `x` and `y`.
void add_resampling(Routine& routine, const Operand& x, std::vector<AxisSampling> samplings,
                    const Operand& y);

}  // namespace onnxrun
