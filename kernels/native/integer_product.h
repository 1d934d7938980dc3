// Exact products of int8 and uint8, for matrices and convolutions. The weights stay bytes.
#pragma once

#include "kernels/native/product.h"

namespace onnxrun {

/// Constant weights, as [groups, taps, channels, columns].
class PackedIntegers : public PackedWeights {
 public:
  /// `view` has that shape, and the strides of `weights`, which is the node's input `input`.
  PackedIntegers(Tensor weights, Operand view, size_t input);

  void pack() override;
  bool holds(size_t input) const override { return input == input_; }
  Panels panels() const { return {layout_, {.address = data_.get()}}; }

 private:
  Tensor weights_;
  Operand view_;
  size_t input_;
  PanelLayout layout_;
  std::shared_ptr<std::byte> data_;
};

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
  const PackedIntegers* packed = nullptr;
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
