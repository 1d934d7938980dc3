#pragma once

#include <onnxrun/tensor.h>

#include <string>
#include <vector>

namespace onnxrun {

/// An elementwise step that a node applies to its own result while that is still in registers.
struct PostOp {
  enum class Kind {
    add,           ///< Adds input `operand`, which has the shape of the result.
    scale,         ///< alpha * x
    leaky_relu,    ///< With slope alpha; 0 gives Relu.
    clip,          ///< Between alpha and beta.
    elu,           ///< With scale alpha.
    hard_sigmoid,  ///< Of alpha * x + beta.
    hard_swish,
    sigmoid,
    swish,
    tanh,
    gelu,
    gelu_tanh,
  };

  Kind kind;
  float alpha = 0;
  float beta = 0;
  size_t operand = 0;
};

struct FusedWork {
  std::vector<PostOp> steps;
  /// The operators that were merged into the node, for profiles.
  std::vector<std::string> absorbed;
};

/// A pointwise convolution that a depthwise one applies to its input first. No step has an operand.
struct Expansion {
  Tensor weights;
  Tensor bias;
  std::vector<PostOp> steps;
};

}  // namespace onnxrun
