#include <algorithm>

#include "kernels/arithmetic.h"
#include "kernels/dnnl/weighted.h"
#include "kernels/map.h"
#include "kernels/ops/families.h"
#include "kernels/threads.h"
#include "kernels/tuned/product.h"

namespace onnxrun {
namespace {

/// [..., M, K] times [..., K, N], all three of one rank.
struct Product {
  Operand a;
  Operand b;
  Operand y;
  std::optional<Operand> bias;  ///< One for each column.

  size_t batch_rank() const { return y.rank() - 2; }
  int64_t depth() const { return a.shape.back(); }
};

Operand with_rank(Operand operand, size_t rank) {
  while (operand.rank() < rank) operand = operand.unsqueezed(0);
  return operand;
}

/// For the types that oneDNN lacks or computes inexactly.
template <class T>
void add_plain_product(Routine& routine, const Product& product) {
  const auto expanded = [&](const Operand& operand) {
    Shape shape = product.y.shape;
    std::copy(operand.shape.end() - 2, operand.shape.end(), shape.end() - 2);
    return routine.read_as(operand.broadcast_to(shape), dtype_of<T>).place;
  };
  const int64_t rows = product.y.shape[product.batch_rank()];
  const int64_t columns = product.y.shape.back();
  const int64_t depth = product.depth();
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  routine.add("loop", [=, a = expanded(product.a), b = expanded(product.b),
                       y = product.y](const Call& call) {
    parallel_for(y.size() / columns, depth * columns, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        Wrapping* sums = call.at<Wrapping>(y.place) + (row * columns);
        std::fill_n(sums, columns, 0);
        for (int64_t k = 0; k < depth; ++k) {
          const Wrapping left = call.at<Wrapping>(a)[(row * depth) + k];
          const Wrapping* right = call.at<Wrapping>(b) + (((row / rows * depth) + k) * columns);
          for (int64_t c = 0; c < columns; ++c) sums[c] += left * right[c];
        }
      }
    });
  });
}

/// oneDNN steps through the batch wrongly if a leading axis of size 1 is not the outermost.
void move_leading_ones_outward(Operand& operand) {
  for (size_t axis = 0; axis + 2 < operand.rank() && operand.shape[axis] == 1; ++axis)
    operand.strides[axis] = operand.size();
}

/// Returns whether the epilogue was fused.
bool add_onednn_product(const Site& site, Routine& routine, Product product, bool with_epilogue) {
  if (product.y.rank() > DNNL_MAX_NDIMS)
    throw Fault::unsupported("is not supported for more than 12 axes");
  const auto stage = [&](Operand& operand) { operand = routine.read_as(operand, DType::float32); };
  for (Operand* operand : {&product.a, &product.b}) {
    if (operand->type != DType::float32 || operand->has_layout({})) stage(*operand);
    move_leading_ones_outward(*operand);
  }
  if (product.bias)
    product.bias = with_rank(routine.read_as(*product.bias, DType::float32), product.y.rank());
  const PostOps post_ops(site, routine, {},
                         [&](const Operand& operand) { return operand.reshaped(product.y.shape); });

  const ThreadScope threads(threads_for(routine.flops));
  const auto describe = [&](const dnnl::memory::desc& weights,
                            const dnnl::primitive_attr& attributes) {
    return dnnl::matmul::primitive_desc(
        cpu_engine(), descriptor(product.a), weights,
        product.bias ? descriptor(*product.bias) : dnnl::memory::desc(), descriptor(product.y),
        attributes, true);
  };
  const auto add = [&](bool accept_slow) {
    return add_weighted(site, routine,
                        {describe, product.a, product.b, product.bias, product.y, false},
                        with_epilogue ? &post_ops : nullptr, accept_slow);
  };
  if (const auto fused = add(false)) return *fused;
  stage(product.a);
  stage(product.b);
  return add(true).value();
}

void add_packed_product(const Site& site, Routine& routine, const Product& product,
                        bool with_epilogue) {
  const Operand a =
      product.a.strides[1] == 1 ? product.a : routine.read_as(product.a, DType::float32);
  add_panel_product(routine, "packed",
                    {.weights = site.weights<PackedMatrix>()->panels(),
                     .x = a.place,
                     .y = product.y.place,
                     .rows = a.shape[0],
                     .x_stride = a.strides[0],
                     .y_stride = product.y.shape[1],
                     .finisher = with_epilogue ? Finisher(site, routine, product.bias, {})
                                               : Finisher(routine, product.bias)});
}

/// Returns whether the epilogue was applied too. `product.y` is row-major, of the compute type.
bool add_product(const Site& site, Routine& routine, const Product& product, bool with_epilogue) {
  routine.flops =
      2.0 * static_cast<double>(product.y.size()) * static_cast<double>(product.depth());
  if (product.depth() == 0) {  // oneDNN would leave the result unwritten.
    routine.copy(product.bias.value_or(routine.scalar(product.y.type, 0)), product.y);
    return false;
  }
  if (site.weights<PackedMatrix>() != nullptr) {
    add_packed_product(site, routine, product, with_epilogue);
    return with_epilogue;
  }
  if (product.y.type == DType::float32)
    return add_onednn_product(site, routine, product, with_epilogue);
  visit_compute_type(product.y.type, [&]<class T>(T) { add_plain_product<T>(routine, product); });
  if (product.bias) add_binary(routine, Binary::add, product.y, *product.bias, product.y);
  return false;
}

void matmul(const Site& site, Routine& routine) {
  routine.write_as(site.out(), compute_type(site.type(0)), {}, [&](const Operand& y) {
    Product product{site.in(0), site.in(1), y};
    if (site.has_input(2)) product.bias = site.in(2);
    if (product.b.rank() == 1) {
      product.b = product.b.unsqueezed(1);
      product.y = product.y.unsqueezed(y.rank());
    }
    if (product.a.rank() == 1) {
      product.a = product.a.unsqueezed(0);
      product.y = product.y.unsqueezed(product.y.rank() - 1);
    }
    if (product.b.rank() == 2 && product.a.rank() > 2) {
      // With one matrix for the whole batch, the batch is only more rows.
      const int64_t rows = product.a.size(0, product.a.rank() - 1);
      product.a = routine.read_as(product.a, y.type).reshaped({rows, product.depth()});
      product.y = y.reshaped({rows, product.b.shape[1]});
    }
    product.a = with_rank(product.a, product.y.rank());
    product.b = with_rank(product.b, product.y.rank());
    product.y = product.y.reshaped(product.y.shape);
    if (!add_product(site, routine, product, true)) add_epilogue(routine, site, y);
  });
}

void gemm(const Site& site, Routine& routine) {
  const auto oriented = [&](size_t i, std::string_view flag) {
    return site.attributes().flag(flag) ? site.in(i).permuted({1, 0}) : site.in(i);
  };
  const float alpha = site.attributes().real("alpha", 1);
  const float beta = site.attributes().real("beta", 1);
  const bool has_c = site.has_input(2) && beta != 0;
  routine.write_as(site.out(), compute_type(site.type(0)), {}, [&](const Operand& y) {
    Product product{oriented(0, "transA"), oriented(1, "transB"), y};
    const bool c_is_bias =
        has_c && alpha == 1 && beta == 1 && with_rank(site.in(2), 2).shape == Shape{1, y.shape[1]};
    if (c_is_bias) product.bias = site.in(2);
    if (add_product(site, routine, product, alpha == 1 && (!has_c || c_is_bias))) return;

    if (alpha != 1) add_unary(routine, {Unary::Kind::affine, alpha}, y, y);
    if (has_c && !c_is_bias) {
      const Operand scaled = beta == 1 ? site.in(2) : routine.temporary(y.type, site.in(2).shape);
      if (beta != 1) add_unary(routine, {Unary::Kind::affine, beta}, site.in(2), scaled);
      add_binary(routine, Binary::add, y, scaled, y);
    }
    add_epilogue(routine, site, y);
  });
}

std::shared_ptr<PackedWeights> adopt(const NodeView& node, Constants constants,
                                     const Tuning& /*tuning*/) {
  if (constants[1] == nullptr) return nullptr;
  const Tensor& weights = *constants[1];
  if (weights.type() != DType::float32 || weights.shape().size() != 2 || weights.size() == 0)
    return nullptr;
  Operand b = Operand::dense(DType::float32, weights.shape(), {}, {});
  if (node.node().is("Gemm") && node.attributes().flag("transB")) b = b.permuted({1, 0});
  return std::make_shared<PackedMatrix>(
      weights, PanelLayout(1, b.shape[0], b.shape[1]),
      [b](const void* data, int64_t) { return MatrixSource{data, b.strides[0], b.strides[1]}; });
}

}  // namespace

std::vector<Kernel> matmul_kernels() {
  return {
      {.op = "Gemm", .bind = gemm, .layouts = Layouts::any_input, .adopt = adopt},
      {.op = "MatMul", .bind = matmul, .layouts = Layouts::any_input, .adopt = adopt},
  };
}

}  // namespace onnxrun
