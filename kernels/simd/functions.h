// The functions that elementwise kernels compute.
#pragma once

namespace onnxrun {

struct Unary {
  enum class Kind {
    // These have vector forms for float32.
    abs,
    affine,  ///< alpha * x + beta
    ceil,
    clip,  ///< Between alpha and beta.
    cube,
    elu,  ///< x > 0 ? beta * x : beta * alpha * (exp(x) - 1)
    erf,
    exp,
    floor,
    gelu,
    gelu_tanh,
    hard_sigmoid,  ///< Of alpha * x + beta.
    hard_swish,
    leaky_relu,  ///< With slope alpha.
    log,
    mish,
    negate,
    reciprocal,
    relu,
    round,
    sigmoid,
    softplus,
    softsign,
    sqrt,
    square,
    swish,  ///< x * sigmoid(alpha * x)
    thresholded_relu,
    tanh,
    // These are always computed one element at a time.
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    bitwise_not,
    celu,
    cos,
    cosh,
    shrink,  ///< With threshold alpha and bias beta.
    sign,
    sin,
    sinh,
    tan,
  };

  Kind kind;
  float alpha = 0;
  float beta = 0;
};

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
