// Exact products of int8 and uint8, for matrices and convolutions. The weights stay bytes.
#pragma once

#include "kernels/native/product.h"

namespace onnxrun {

/// `weights` views row-major bytes as [groups, taps, channels, columns].
Packing integer_packing(const Operand& weights);

/// All that follows the sums. Where an operand is a vector, it has an entry for each column of each
/// group.
struct Rescaling {
  /// Integers that are added first.
  std::optional<Operand> offsets;
  /// Without these, the result is the sums as int32.
  std::optional<Operand> scales;
  Epilogue epilogue;
  /// With this, the result is quantized to its type. Else it is float32.
  std::optional<Operand> zero_point;
  std::optional<Operand> scale;
};

struct IntegerProduct {
  /// [groups, taps, channels, columns]. It needs no place if the weights are packed.
  Operand weights;
  std::optional<Place> packed;
  Operand weight_zero_points;
  Rescaling rescaling;
};

/// `a` is [groups, rows, channels], with one zero point or one for each row. `y` is row-major.
void add_integer_matmul(Routine& routine, const Operand& a, const Operand& zero_point,
                        const IntegerProduct& product, const Operand& y);

/// `y` is channels-last.
void add_integer_convolution(Routine& routine, const Operand& x, const Operand& zero_point,
                             Window window, const IntegerProduct& product, const Operand& y);

}  // namespace onnxrun
