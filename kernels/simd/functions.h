// The functions of two numbers that elementwise kernels compute. `Unary` has those of one.
#pragma once

#include "graph/operators/post_op.h"

namespace onnxrun {

enum class Binary {
  // These have vector forms for float32.
  add,
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  prelu,
  // These are left to the compiler.
  power,
  modulo,     ///< Has the sign of the divisor.
  remainder,  ///< Has the sign of the dividend.
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,
};

}  // namespace onnxrun
