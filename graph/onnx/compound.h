// Many operators are a few others in a row. Replaced by those, they are fused and explained like
// any other graph.
#pragma once

#include <span>

#include "graph/onnx/parts.h"

namespace onnxrun {

struct Compound {
  std::string_view op;
  void (*lower)(Parts& parts);
};

std::span<const Compound> classical_compounds();
std::span<const Compound> contrib_compounds();

/// For a node with `Trait::compound`, or a Gemm that takes any rank. Throws a Fault.
void lower_compound(Parts parts);

/// [M, N] in float64, between the rows of two matrices.
ValueId squared_distances(Parts& parts, ValueId a, ValueId b);

}  // namespace onnxrun
