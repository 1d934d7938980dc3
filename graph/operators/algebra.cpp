#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> algebra_schemas() {
  return {
      {"Det", "X"},
      {"Einsum", "input...", {"equation"}},
      {"com.microsoft.Inverse", "X"},
  };
}

}  // namespace onnxrun::schemas
