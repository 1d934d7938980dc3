// Rotary position embeddings.
#pragma once

#include <optional>

#include "kernels/core/routine.h"

namespace onnxrun {

struct Rotary {
  /// With positions, [positions, pairs]. Else they broadcast to [batch, time, pairs].
  Operand cosines;
  Operand sines;
  /// It broadcasts to [batch, time].
  std::optional<Operand> positions;
  /// The input to blame for a position out of range.
  size_t positions_input = 0;
  /// How many pairs of each head turn. Its other elements stay.
  int64_t pairs;
  /// Whether a pair is two neighbours, or one element from each half.
  bool is_interleaved;
};

/// Each row of `positions` counts up from the first element of `given`.
void add_counting(Routine& routine, const Operand& given, const Operand& positions);

/// `x` and `y` are [batch, heads, time, size].
void add_rotation(Routine& routine, const Operand& x, const Rotary& rotary, const Operand& y);

}  // namespace onnxrun
