// Some of ONNX Runtime's own operators are a few others in a row. Replaced by those, they are fused
// and explained like any other graph.
#pragma once

#include "graph/onnx/parts.h"

namespace onnxrun {

/// For a node with `Trait::compound`. Throws a Fault.
void lower_compound(Parts parts);

}  // namespace onnxrun
