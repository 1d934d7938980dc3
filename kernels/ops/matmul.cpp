
#include "kernels/compose/arithmetic.h"
#include "kernels/native/matrices.h"
#include "kernels/native/product.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

template <bool has_bias>
void matmul(const BindContext& node, Routine& routine) {
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    Product product = matmul_product(routine, node.in(0), node.in(1), y);
    if (has_bias) product.bias = node.in(2);
    if (!add_product(routine, product, {&node, true})) add_epilogue(routine, node, y);
  });
}

void gemm(const BindContext& node, Routine& routine) {
  const auto oriented = [&](size_t i, std::string_view flag) {
    return node.attributes().flag(flag) ? node.in(i).permuted({1, 0}) : node.in(i).with_rank(2);
  };
  const float alpha = node.attributes().real("alpha");
  const float beta = node.attributes().real("beta");
  const bool has_c = node.has_input(2) && beta != 0;
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    Product product{oriented(0, "transA"), oriented(1, "transB"), y};
    const bool c_is_bias =
        has_c && alpha == 1 && beta == 1 && node.in(2).with_rank(2).shape == Shape{1, y.shape[1]};
    if (c_is_bias) product.bias = node.in(2);
    if (add_product(routine, product, {&node, alpha == 1 && (!has_c || c_is_bias)})) return;

    if (alpha != 1) add_unary(routine, {Unary::Kind::affine, alpha}, y, y);
    if (has_c && !c_is_bias) {
      const Operand scaled = beta == 1 ? node.in(2) : routine.temporary(y.type, node.in(2).shape);
      if (beta != 1) add_unary(routine, {Unary::Kind::affine, beta}, node.in(2), scaled);
      add_binary(routine, Binary::add, y, scaled, y);
    }
    add_epilogue(routine, node, y);
  });
}

void fused_matmul(const BindContext& node, Routine& routine) {
  const auto oriented = [&](size_t i) { return node.in(i).permuted(fused_matmul_order(node, i)); };
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    add_product(routine, matmul_product(routine, oriented(0), oriented(1), y), {&node});
    if (const float alpha = node.attributes().real("alpha"); alpha != 1)
      add_scaling(routine, y, alpha, y);
  });
}

std::shared_ptr<PackedWeights> adopt_matrix(const NodeView& node, Constants constants,
                                            const Tuning& /*tuning*/) {
  if (constants[1] == nullptr) return nullptr;
  const Tensor& weights = *constants[1];
  if (weights.type() != DType::float32 || weights.shape().size() != 2 || weights.size() == 0)
    return nullptr;
  Operand b = Operand::dense(DType::float32, weights.shape(), {}, {});
  if (node.attributes().flag("transB")) b = b.permuted({1, 0});
  return std::make_shared<PackedMatrix>(
      weights, PanelLayout(1, b.shape[0], b.shape[1]),
      [b](const void* data, int64_t) { return MatrixSource{data, b.strides[0], b.strides[1]}; });
}

}  // namespace

std::vector<Kernel> matmul_kernels() {
  return {
      {.op = "Gemm", .bind = gemm, .layouts = LayoutPolicy::any_input, .adopt = adopt_matrix},
      {.op = "MatMul",
       .bind = matmul<false>,
       .layouts = LayoutPolicy::any_input,
       .adopt = adopt_matrix},
      {.op = "onnxrun.Linear",
       .bind = matmul<true>,
       .layouts = LayoutPolicy::any_input,
       .adopt = adopt_matrix},
      {.op = "com.microsoft.FusedMatMul",
       .bind = fused_matmul,
       .layouts = LayoutPolicy::any_input,
       .adopt = adopt_matrix},
  };
}

}  // namespace onnxrun
