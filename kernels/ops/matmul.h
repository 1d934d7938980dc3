// What each operator of the family does around its matrix product. The backends differ only in
// that.
#pragma once

#include "kernels/native/matrices.h"

namespace onnxrun {

/// As `add_product`.
using Multiply =
    std::function<size_t(Routine& routine, const Product& product, const BindContext* node)>;
using BindProduct = void (*)(const BindContext& node, Routine& routine, const Multiply& multiply);

/// For MatMul and onnxrun.Linear.
void bind_matmul(const BindContext& node, Routine& routine, const Multiply& multiply);
void bind_gemm(const BindContext& node, Routine& routine, const Multiply& multiply);
/// For com.microsoft.FusedMatMul.
void bind_scaled_matmul(const BindContext& node, Routine& routine, const Multiply& multiply);

}  // namespace onnxrun
