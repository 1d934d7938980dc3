#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> matmul_schemas() {
  using enum Trait;
  return {
      {"Gemm",
       "A B C?",
       {real("alpha", 1), real("beta", 1), plain("broadcast").before(7), flag("transA"),
        flag("transB")},
       widens | takes_activations | takes_residuals},
      {"GroupedMatMul", "input weights group_indices bias?", {flag("transB")}},
      {"MatMul", "A B", {}, widens | takes_activations | takes_residuals},
      {"com.microsoft.FusedMatMul",
       "A B",
       {real("alpha", 1), flag("transA"), flag("transB"), flag("transBatchA"), flag("transBatchB")},
       widens},
      // A GatherElements along the rows of a MatMul. The indices broadcast to the result's shape.
      {"onnxrun.GatheredMatMul", "A B indices $shape"},
      // A MatMul with a bias for each column.
      {"onnxrun.Linear", "A B bias", {}, takes_activations | takes_residuals},
  };
}

}  // namespace onnxrun::schemas
