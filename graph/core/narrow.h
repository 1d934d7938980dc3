// The types of 8 bits and fewer that only store numbers. Each value takes the low bits of a byte.
#pragma once

#include <onnxrun/dtype.h>

#include <array>
#include <optional>
#include <utility>

namespace onnxrun {

/// The value of each byte.
const std::array<float, 256>& narrow_values(DType type);

/// What to do with a number that a narrow float lacks.
struct Narrowing {
  enum class Rounding { up, down, nearest };

  /// Beyond the largest value: take that, or else an infinity or a NaN.
  bool saturates = true;
  /// For float8e8m0 alone. The others round to the nearest, and ties to even.
  Rounding rounding = Rounding::up;
};

/// Converts as ONNX's Cast does: integers are truncated, and wrap.
uint8_t to_narrow(DType type, double value, Narrowing narrowing = {});

/// The least and the greatest value of an integer type of at most 32 bits, narrow or not.
std::optional<std::pair<double, double>> integer_range(DType type);

}  // namespace onnxrun
