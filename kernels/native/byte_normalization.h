// An InstanceNormalization from bytes to bytes, which makes no tensor of floats.
#pragma once

#include "kernels/core/routine.h"

namespace onnxrun {

/// The zero point of `x` goes out with the mean, and so is not needed.
struct ByteNormalization {
  Operand x;
  Operand y;
  /// Dense float32, one for each channel.
  Operand factors;
  Operand shifts;
  /// Single values.
  Operand x_scale;
  Operand y_scale;
  Operand y_zero_point;
  double epsilon;
};

void add_byte_normalization(Routine& routine, ByteNormalization normalization);

}  // namespace onnxrun
