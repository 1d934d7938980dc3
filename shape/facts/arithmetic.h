// Arithmetic on the elements of small tensors, as the kernels would do it.
#pragma once

#include "shape/facts/fact.h"

namespace onnxrun {

enum class Arithmetic {
  add,
  subtract,
  multiply,
  divide,
  modulo,
  minimum,
  maximum,
  equal_to,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  logical_and,
  logical_or,
  logical_xor,
  logical_not,
  negate,
  absolute,
  floor,
  ceil,
  square_root,
};

/// Each gives nothing where it cannot be sure of the result; a kernel then computes it. `type` is
/// that of the operands, and unary operations ignore `b`.
std::optional<Element> compute(Arithmetic operation, DType type, const Element& a,
                               const Element& b = {});

std::optional<Element> cast(const Element& element, DType from, DType to);

/// floor(size * scale) in float32, which is how Resize finds its sizes.
Dim scaled_size(const Dim& size, float scale);

}  // namespace onnxrun
