// Those of ONNX Runtime's own operators that are a few others in a row. As such they are fused and
// explained like any other graph.
#pragma once

#include <span>

#include "graph/onnx/parts.h"

namespace onnxrun {

struct Compound {
  std::string_view op;
  /// The names of its inputs, marked as in a `Rule`.
  std::string_view signature;
  void (*lower)(Parts& parts);
};

std::span<const Compound> contrib_compounds();

/// Returns false if the node is none of them. Throws a Fault.
bool lower_contrib(Parts parts);

}  // namespace onnxrun
