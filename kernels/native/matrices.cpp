#include "kernels/native/matrices.h"

#include <algorithm>

#include "graph/core/rounding.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/unpacked_product.h"
#include "kernels/simd/wide_product.h"

namespace onnxrun {
namespace {

/// For the types other than float32.
template <class T>
void add_wide_product(Routine& routine, const Product& product) {
  const auto expanded = [&](const Operand& operand) {
    Shape shape = product.y.shape;
    std::copy(operand.shape.end() - 2, operand.shape.end(), shape.end() - 2);
    return routine.read_as(operand.broadcast_to(shape), dtype_of<T>).place;
  };
  const int64_t rows = product.y.shape[product.batch_rank()];
  const int64_t columns = product.y.shape.back();
  const int64_t depth = product.depth();
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  constexpr int64_t tile_rows = 192;
  constexpr int64_t tile_columns = 64;
  const int64_t down = divide_up(rows, tile_rows);
  const int64_t across = divide_up(columns, tile_columns);
  const int64_t tiles = product.y.size(0, product.batch_rank()) * down * across;
  routine.add("simd", [=, a = expanded(product.a), b = expanded(product.b), y = product.y.place,
                       cost = product.y.size() / tiles * divide_up(depth, 4)](const Call& call) {
    parallel_for(tiles, cost, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t matrix = tile / across / down;
        const int64_t row = tile / across % down * tile_rows;
        const int64_t column = tile % across * tile_columns;
        const int64_t first = (matrix * rows) + row;
        simd::multiply_wide({std::min(tile_rows, rows - row), depth,
                             std::min(tile_columns, columns - column), columns},
                            call.at<Wrapping>(a) + (first * depth),
                            call.at<Wrapping>(b) + (matrix * depth * columns) + column,
                            call.at<Wrapping>(y) + (first * columns) + column);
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
    visit_compute_type(product.y.type, [&]<class T>(T) { add_wide_product<T>(routine, product); });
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
