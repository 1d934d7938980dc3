#pragma once

#include <onnx/onnx_pb.h>

#include "graph/onnx/breach.h"

namespace onnxrun {

/// Rewrites the Constant nodes that hold plain numbers. The IR has them only as weights.
std::vector<Breach> store_constants_as_tensors(onnx::GraphProto& main);

}  // namespace onnxrun
