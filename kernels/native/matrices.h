// Matrix products of any type, with batch axes that broadcast.
#pragma once

#include "kernels/native/epilogue.h"

namespace onnxrun {

/// [..., M, K] times [..., K, N], all three of one rank. `y` is row-major, and of a compute type.
struct Product {
  Operand a;
  Operand b;
  Operand y;
  std::optional<Operand> bias;  ///< One for each column.

  size_t batch_rank() const { return y.rank() - 2; }
  int64_t rows() const { return y.shape[batch_rank()]; }
  int64_t depth() const { return a.shape.back(); }
  int64_t columns() const { return y.shape.back(); }
  double flops() const {
    return 2.0 * static_cast<double>(y.size()) * static_cast<double>(depth());
  }
};

/// Reads `a` and `b` as NumPy's matmul does.
Product matmul_product(Routine& routine, const Operand& a, const Operand& b, const Operand& y);

/// For a `b` that has not been packed. It may also apply the post-ops of `node`, if that is given,
/// and returns how many it has applied.
size_t add_product(Routine& routine, const Product& product, const BindContext* node = nullptr);

/// y = matmul(a, b), in the compute type of `y`.
void add_matmul(Routine& routine, const Operand& a, const Operand& b, const Operand& y);

}  // namespace onnxrun
