// Breaches of ONNX's rules on names. They are mended in the file's messages, since the IR cannot
// express them.
#pragma once

#include <onnx/onnx_pb.h>

#include "graph/onnx/breach.h"

namespace onnxrun {

/// As for a Node.
std::string describe(const onnx::NodeProto& node);

/// Gives each tensor and each node a name of its own, each subgraph results of its own, and each
/// domain but the standard one an import. Throws if it cannot tell which tensor a node reads.
std::vector<Breach> mend_names(onnx::ModelProto& model);

}  // namespace onnxrun
