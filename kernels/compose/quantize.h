// Between real numbers and quantized ones. Scales and zero points broadcast to the data.
#pragma once

#include "kernels/core/routine.h"

namespace onnxrun {

struct Quantization {
  Operand scale;
  Operand zero_point;
  /// The type to which a quotient is rounded before it is rounded to the result's.
  DType precision = DType::float32;
  /// For the narrow floats. Integers always do.
  bool saturates = true;
};

/// y = saturate(round(x / scale) + zero_point)
void add_quantize(Routine& routine, const Operand& x, const Quantization& by, const Operand& y);

/// y = (x - zero_point) * scale
void add_dequantize(Routine& routine, const Operand& x, const Quantization& by, const Operand& y);

}  // namespace onnxrun
