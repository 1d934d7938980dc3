// Matrix products.
#include <algorithm>
#include <array>
#include <numeric>

#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

void gemm(const NodeView& node) {
  node.require_same_type();
  const auto [transposes_a, transposes_b, alpha, beta] = gemm_parameters(node.attributes());
  // A Squeeze that drops a batch of 1 leaves a vector, which ONNX Runtime too takes as a row.
  const bool is_row = node.rank(0) == 1 && !transposes_a;
  if (!is_row) node.require_rank(0, 2);
  node.require_rank(1, 2);
  const size_t a_inner = is_row || transposes_a ? 0 : 1;
  const size_t b_inner = transposes_b ? 1 : 0;
  node.require_equal({0, a_inner}, {1, b_inner}, "the inner sizes of A and B");
  const Dims result = {is_row ? 1 : node.size({0, 1 - a_inner}), node.size({1, 1 - b_inner})};
  if (node.has_input(2)) node.require_stretchable(2, result);
  node.set_shape(0, result);
}

void matmul(const NodeView& node) {
  node.require_same_type();
  node.set_shape(0, matmul_shape(node, 1));
  if (node.has_input(2)) node.require_shape(2, {node.shape(1).back()});
}

void fused_matmul(const NodeView& node) {
  node.require_floating(0);
  node.require_same_type();
  std::array<Fact, 2> oriented = {node.input(0), node.input(1)};
  for (const size_t i : {0, 1}) {
    Dims& shape = oriented.at(i).shape.emplace();
    for (const size_t axis : fused_matmul_order(node, i)) shape.push_back(node.size({i, axis}));
  }
  try {
    node.set_shape(
        0, matmul_shape(node.with_inputs(std::array<const Fact*, 2>{oriented.data(), &oriented[1]}),
                        1));
  } catch (Fault& fault) {
    for (InputAxis& at : fault.blamed) at.axis = fused_matmul_order(node, at.input).at(at.axis);
    throw;
  }
}

void grouped_matmul(const NodeView& node) {
  node.require_floating(0);
  for (const size_t i : {1, 3}) node.require_type_of(i, 0);
  node.require_integer(2);
  for (const size_t i : {0, 1, 2}) node.require_rank(i, i == 1 ? 3 : 2);
  const size_t inner = node.attributes().flag("transB") ? 2 : 1;
  node.require_equal({0, 1}, {1, inner}, "the inner sizes of input and weights");
  const Dim& columns = node.size({1, 3 - inner});
  node.require_shape(3, {node.size({1, 0}), columns});
  node.set_shape(0, {node.require_equal({0, 0}, {2, 0}, "the rows of input and of group_indices"),
                     node.size({2, 1}), columns});
}

/// The nodes that it stands for stay in the graph for their rules.
void gathered_matmul(const NodeView& node) { node.set_shape(0, node.integers(3)); }

}  // namespace

GemmParameters gemm_parameters(const Attributes& given) {
  return {given.flag("transA"), given.flag("transB"), given.real("alpha"), given.real("beta")};
}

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

std::vector<size_t> fused_matmul_order(const NodeView& node, size_t i) {
  std::vector<size_t> order(node.rank(i));
  std::iota(order.begin(), order.end(), 0);
  if (order.size() < 2) return order;
  if (node.attributes().flag(i == 0 ? "transBatchA" : "transBatchB"))
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (node.attributes().flag(i == 0 ? "transA" : "transB"))
    std::swap(order[order.size() - 2], order.back());
  return order;
}

std::vector<Rule> matmul_rules() {
  return {
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"MatMul", matmul},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"onnxrun.GatheredMatMul", gathered_matmul},
      {"onnxrun.Linear", matmul},
  };
}

}  // namespace onnxrun
