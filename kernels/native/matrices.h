// Matrix products of any type, with batch axes that broadcast.
#pragma once

#include <optional>

#include "kernels/core/kernel.h"

namespace onnxrun {

/// [..., M, K] times [..., K, N], all three of one rank.
struct Product {
  Operand a;
  Operand b;
  Operand y;
  std::optional<Operand> bias;  ///< One for each column.

  size_t batch_rank() const { return y.rank() - 2; }
  int64_t depth() const { return a.shape.back(); }
};

/// A node for which a product is the main work.
struct Owner {
  /// Its packed weights, if any, stand in for `b`.
  const BindContext* node = nullptr;
  bool offers_epilogue = false;
};

/// Returns whether it has applied the epilogue. `product.y` is row-major, and of a compute type.
bool add_product(Routine& routine, const Product& product, Owner owner = {});

/// Reads `a` and `b` as NumPy's matmul does. `y` is as for `add_product`.
Product matmul_product(Routine& routine, const Operand& a, const Operand& b, const Operand& y);

/// y = matmul(a, b), in the compute type of `y`.
void add_matmul(Routine& routine, const Operand& a, const Operand& b, const Operand& y);

}  // namespace onnxrun
