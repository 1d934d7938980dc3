// Matrix products.
#include <array>

#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void gemm(const NodeView& node) {
  node.require_same_type();
  node.require_rank(0, 2);
  node.require_rank(1, 2);
  const size_t a_inner = node.attributes().flag("transA") ? 0 : 1;
  const size_t b_inner = node.attributes().flag("transB") ? 1 : 0;
  node.require_equal({0, a_inner}, {1, b_inner}, "the inner sizes of A and B");
  const Dims result = {node.size({0, 1 - a_inner}), node.size({1, 1 - b_inner})};
  if (node.has_input(2)) node.require_stretchable(2, result);
  check_epilogue(node, result);
  node.set_shape(0, result);
}

void matmul(const NodeView& node) {
  node.require_same_type();
  const Dims result = matmul_shape(node, 1);
  check_epilogue(node, result);
  node.set_shape(0, result);
}

}  // namespace

Dims matmul_shape(const NodeView& node, size_t b) {
  node.require_min_rank(0, 1);
  node.require_min_rank(b, 1);
  const size_t a_rank = node.rank(0);
  const size_t b_rank = node.rank(b);
  node.require_equal({0, a_rank - 1}, {b, b_rank > 1 ? b_rank - 2 : 0},
                     "the inner sizes of A and B");
  Dims result = node.broadcast_inputs(std::array{size_t{0}, b}, 2);
  if (a_rank > 1) result.push_back(node.size({0, a_rank - 2}));
  if (b_rank > 1) result.push_back(node.size({b, b_rank - 1}));
  return result;
}

void check_epilogue(const NodeView& node, const Dims& result) {
  for (const PostOp& step : node.node().epilogue.steps) {
    if (step.kind != PostOp::Kind::add) continue;
    node.require_rank(step.operand, result.size());
    for (size_t axis = 0; axis < result.size(); ++axis) {
      node.require_size({step.operand, axis}, result[axis], "that of the result");
    }
  }
}

std::vector<Rule> linear_rules() {
  return {
      {"Gemm", "A B C?", gemm},
      {"MatMul", "A B", matmul},
  };
}

}  // namespace onnxrun
