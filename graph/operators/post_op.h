// Functions of one number, and the steps of an epilogue that apply them.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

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
    atan,
    cos,
    sign,
    sin,
    // These are always computed one element at a time.
    acos,
    acosh,
    asin,
    asinh,
    atanh,
    bitwise_not,
    celu,
    cosh,
    expm1,
    log1p,
    shrink,  ///< With threshold alpha and bias beta.
    sinh,
    tan,
  };

  Kind kind;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Unary&) const = default;
};

/// Functions that are applied in turn.
using Formula = std::vector<Unary>;

/// What a fused node does to its own result while that is still in the registers or the cache.
struct PostOp {
  Unary function;
  /// If set, it instead adds that input of the node, which has the shape of the result.
  std::optional<size_t> residual;

  bool operator==(const PostOp&) const = default;
};

}  // namespace onnxrun
