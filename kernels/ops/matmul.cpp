#include "kernels/ops/matmul.h"

#include <map>

#include "graph/core/memory.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/indices.h"
#include "kernels/native/gathered_product.h"
#include "kernels/native/int16_choice.h"
#include "kernels/native/product.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

size_t add_packed_product(Routine& routine, const Product& product, const BindContext* node,
                          const Panels& weights) {
  routine.flops += product.flops();
  const bool is_ready = product.a.type == DType::float32 && product.a.strides[1] == 1;
  const Operand a = is_ready ? product.a : routine.read_as(product.a, DType::float32);
  add_panel_product(routine, "packed", a.place, weights.data,
                    {weights.layout,
                     {product.rows(), a.strides[0], product.columns()},
                     product.y.place,
                     node != nullptr ? Epilogue(*node, routine, product.bias, {})
                                     : Epilogue(routine, product.bias)});
  return node != nullptr ? post_ops(node->node()).size() : 0;
}

/// For one constant float32 matrix as the right operand.
template <BindProduct bind>
Prepared packed_matrix(const PrepareContext& candidate) {
  const Tensor* weights = candidate.constant(1);
  if (weights == nullptr || weights->type() != DType::float32 || weights->shape().size() != 2 ||
      weights->size() == 0)
    return nullptr;
  Operand b = Operand::dense(DType::float32, weights->shape(), {}, {});
  if (candidate.attributes().flag("transB")) b = b.permuted({1, 0});
  const auto layout = PanelLayout::in_runs(
      1, 1, b.shape[0], b.shape[1], allows_int16(candidate) && int16_pays(b.shape[0], b.shape[1]));
  const auto locate = [b](const void* data, int64_t) {
    return MatrixSource{data, b.strides[0], b.strides[1]};
  };
  return with_packed_input(
      candidate, 1, panel_packing(layout, locate),
      [layout](const BindContext& node, Routine& routine, const Place& packed) {
        bind(node, routine, [&](Routine&, const Product& product, const BindContext* fused) {
          return add_packed_product(routine, product, fused, {layout, packed});
        });
      });
}

/// Not a template: inside one, GCC 14.3 for aarch64 cannot convert `add_product` to a Multiply.
void bind_unpacked(BindProduct bind, const BindContext& node, Routine& routine) {
  bind(node, routine, add_product);
}

template <BindProduct bind>
Kernel product_kernel(std::string_view op) {
  return choice_of(
      op, LayoutPolicy::any_input, {packed_matrix<bind>},
      [](const BindContext& node, Routine& routine) { bind_unpacked(bind, node, routine); });
}

void gathered_matmul(const BindContext& node, Routine& routine) {
  add_gathered_product(routine, node.in(0), node.in(1), node.in(2), node.out());
}

/// How many rows each group gets depends on data, so its product is bound in the run.
void grouped_matmul(const BindContext& node, Routine& routine) {
  const DType type = compute_type(node.type(0));
  const Operand x = routine.read_as(node.in(0), type);
  const Operand weights =
      node.attributes().flag("transB") ? node.in(1).permuted({0, 2, 1}) : node.in(1);
  const Operand groups = routine.read_as(node.in(2), DType::int64);
  const std::optional<Operand> bias = node.optional(3);
  routine.write_as(node.out(), type, {}, [&](const Operand& y) {
    routine.add("grouped", [=](const Call& call) {
      std::map<int64_t, Shape> members;
      for (int64_t i = 0; i < groups.size(); ++i) {
        const int64_t group = call.at<int64_t>(groups.place)[i];
        if (group < 0 || group >= weights.shape[0])
          throw Fault::in_data(format("got the group {}, but has {}", group, weights.shape[0]), 2);
        members[group].push_back(i);
      }
      for (const auto& [group, slots] : members) {
        const auto own = [&](Operand all) {
          all.place = {.address = call.at(all.place)};
          return all.sliced(0, group, 1);
        };
        Shape rows = slots;
        for (int64_t& row : rows) row /= groups.shape[1];
        Routine product;
        const Operand a = product.temporary(type, {1, std::ssize(rows), x.shape[1]});
        const Operand result = product.temporary(type, {1, std::ssize(rows), y.shape[2]});
        add_matmul(product, a, own(weights), result);
        if (bias) add_binary(product, Binary::add, result, own(*bias), result);

        const std::shared_ptr<std::byte> scratch = allocate(product.scratch_bytes());
        const Call inner{.scratch = scratch.get()};
        const auto width = static_cast<int64_t>(size_of(type));
        copy_rows(call.at(x.place), rows, x.shape[1] * width, inner.at(a.place));
        product.run(inner);
        const int64_t bytes = y.shape[2] * width;
        for (int64_t i = 0; i < std::ssize(slots); ++i)
          copy_bytes(inner.at(result.place) + (i * bytes), call.at(y.place) + (slots[i] * bytes),
                     bytes);
      }
    });
  });
}

}  // namespace

void bind_matmul(const BindContext& node, Routine& routine, const Multiply& multiply) {
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    Product product = matmul_product(routine, node.in(0), node.in(1), y);
    if (const auto bias = node.node().schema->input_named("bias")) product.bias = node.in(*bias);
    add_epilogue(routine, node, y, multiply(routine, product, &node));
  });
}

void bind_gemm(const BindContext& node, Routine& routine, const Multiply& multiply) {
  const GemmParameters gemm = gemm_parameters(node.attributes());
  const auto oriented = [&](size_t i, bool transposes) {
    return transposes ? node.in(i).permuted({1, 0}) : node.in(i).with_rank(2);
  };
  const bool has_c = node.has_input(2) && gemm.beta != 0;
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    Product product{oriented(0, gemm.transposes_a), oriented(1, gemm.transposes_b), y};
    const bool c_is_bias =
        has_c && gemm.beta == 1 && node.in(2).with_rank(2).shape == Shape{1, y.shape[1]};
    if (gemm.alpha == 1 && (!has_c || c_is_bias)) {
      if (has_c) product.bias = node.in(2);
      return add_epilogue(routine, node, y, multiply(routine, product, &node));
    }
    multiply(routine, product, nullptr);
    if (gemm.alpha != 1) add_unary(routine, {Unary::Kind::affine, gemm.alpha}, y, y);
    if (has_c) {
      const Operand scaled =
          gemm.beta == 1 ? node.in(2) : routine.temporary(y.type, node.in(2).shape);
      if (gemm.beta != 1) add_unary(routine, {Unary::Kind::affine, gemm.beta}, node.in(2), scaled);
      add_binary(routine, Binary::add, y, scaled, y);
    }
    add_epilogue(routine, node, y);
  });
}

void bind_scaled_matmul(const BindContext& node, Routine& routine, const Multiply& multiply) {
  const auto oriented = [&](size_t i) { return node.in(i).permuted(fused_matmul_order(node, i)); };
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    multiply(routine, matmul_product(routine, oriented(0), oriented(1), y), nullptr);
    if (const float alpha = node.attributes().real("alpha"); alpha != 1)
      add_scaling(routine, y, alpha, y);
  });
}

std::vector<Kernel> matmul_kernels() {
  return {
      product_kernel<bind_gemm>("Gemm"),
      {"GroupedMatMul", grouped_matmul, LayoutPolicy::any_input},
      product_kernel<bind_matmul>("MatMul"),
      product_kernel<bind_scaled_matmul>("com.microsoft.FusedMatMul"),
      {"onnxrun.GatheredMatMul", gathered_matmul, LayoutPolicy::any_input},
      product_kernel<bind_matmul>("onnxrun.Linear"),
  };
}

}  // namespace onnxrun
