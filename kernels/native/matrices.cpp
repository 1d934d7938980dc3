#include "kernels/native/matrices.h"

#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/unpacked_product.h"

namespace onnxrun {
namespace {

/// For the types other than float32.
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

}  // namespace

size_t add_product(Routine& routine, const Product& product, const BindContext* node) {
  routine.flops += product.flops();
  if (product.flops() == 0) {
    routine.copy(product.bias.value_or(routine.scalar(product.y.type, 0)), product.y);
    return 0;
  }
  if (product.y.type == DType::float32 && !is_tiny(product)) {
    add_unpacked_product(routine, product,
                         node != nullptr ? Epilogue(*node, routine, product.bias, {})
                                         : Epilogue(routine, product.bias));
    return node != nullptr ? post_ops(node->node()).size() : 0;
  }
  if (product.y.type == DType::float32) {
    add_tiny_product(routine, product);
  } else {
    visit_compute_type(product.y.type, [&]<class T>(T) { add_plain_product<T>(routine, product); });
  }
  if (product.bias) add_binary(routine, Binary::add, product.y, *product.bias, product.y);
  return 0;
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
