#include "kernels/native/matrices.h"

#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/product.h"
#include "kernels/onednn/weighted.h"

namespace onnxrun {
namespace {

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
bool add_onednn_product(Routine& routine, Product product, Owner owner, int thread_count) {
  if (product.y.rank() > DNNL_MAX_NDIMS)
    throw Fault::unsupported("is not supported for more than 12 axes");
  const auto stage = [&](Operand& operand) { operand = routine.read_as(operand, DType::float32); };
  for (Operand* operand : {&product.a, &product.b}) {
    if (operand->type != DType::float32 || operand->has_layout({})) stage(*operand);
    move_leading_ones_outward(*operand);
  }
  if (product.bias)
    product.bias = routine.read_as(*product.bias, DType::float32).with_rank(product.y.rank());
  std::optional<PostOps> post_ops;
  if (owner.offers_epilogue)
    post_ops.emplace(*owner.node, routine, Layout{},
                     [&](const Operand& operand) { return operand.reshaped(product.y.shape); });
  const ThreadScope threads(thread_count);
  const auto describe = [&](const dnnl::memory::desc& weights,
                            const dnnl::primitive_attr& attributes) {
    return dnnl::matmul::primitive_desc(
        cpu_engine(), descriptor(product.a), weights,
        product.bias ? descriptor(*product.bias) : dnnl::memory::desc(), descriptor(product.y),
        attributes, true);
  };
  const auto add = [&](bool accept_slow) {
    return add_weighted(nullptr, routine,
                        {describe, product.a, product.b, product.bias, product.y, false},
                        post_ops ? &*post_ops : nullptr, accept_slow);
  };
  if (const auto fused = add(false)) return *fused;
  stage(product.a);
  stage(product.b);
  return add(true).value();
}

void add_packed_product(const BindContext& node, Routine& routine, const Product& product,
                        bool with_epilogue) {
  const Operand a =
      product.a.strides[1] == 1 ? product.a : routine.read_as(product.a, DType::float32);
  add_panel_product(routine, "packed",
                    {.weights = node.weights<PackedMatrix>()->panels(),
                     .x = a.place,
                     .y = product.y.place,
                     .rows = a.shape[0],
                     .x_stride = a.strides[0],
                     .y_stride = product.y.shape[1],
                     .epilogue = with_epilogue ? Epilogue(node, routine, product.bias, {})
                                               : Epilogue(routine, product.bias)});
}

}  // namespace

bool add_product(Routine& routine, const Product& product, Owner owner) {
  const double flops =
      2.0 * static_cast<double>(product.y.size()) * static_cast<double>(product.depth());
  routine.flops += flops;
  if (flops == 0) {  // oneDNN would leave the result unwritten.
    routine.copy(product.bias.value_or(routine.scalar(product.y.type, 0)), product.y);
    return false;
  }
  if (owner.node != nullptr && owner.node->weights<PackedMatrix>() != nullptr) {
    add_packed_product(*owner.node, routine, product, owner.offers_epilogue);
    return owner.offers_epilogue;
  }
  if (product.y.type == DType::float32)
    return add_onednn_product(routine, product, owner, threads_for(flops));
  visit_compute_type(product.y.type, [&]<class T>(T) { add_plain_product<T>(routine, product); });
  if (product.bias) add_binary(routine, Binary::add, product.y, *product.bias, product.y);
  return false;
}

Product matmul_product(Routine& routine, const Operand& a, const Operand& b, const Operand& y) {
  Product product{a, b, y};
  if (b.rank() == 1) {
    product.b = b.unsqueezed(1);
    product.y = y.unsqueezed(y.rank());
  }
  if (a.rank() == 1) {
    product.a = a.unsqueezed(0);
    product.y = product.y.unsqueezed(product.y.rank() - 1);
  }
  if (product.b.rank() == 2 && a.rank() > 2) {
    // With one matrix for the whole batch, the batch is only more rows.
    const int64_t rows = a.size(0, a.rank() - 1);
    product.a = routine.read_as(a, y.type).reshaped({rows, product.depth()});
    product.y = y.reshaped({rows, product.b.shape[1]});
  }
  product.a = product.a.with_rank(product.y.rank());
  product.b = product.b.with_rank(product.y.rank());
  product.y = product.y.reshaped(product.y.shape);
  return product;
}

void add_matmul(Routine& routine, const Operand& a, const Operand& b, const Operand& y) {
  routine.write_as(y, compute_type(y.type), {}, [&](const Operand& result) {
    add_product(routine, matmul_product(routine, a, b, result));
  });
}

}  // namespace onnxrun
