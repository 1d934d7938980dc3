// What a file says about itself and about its tensors.
#pragma once

#include <onnx/onnx_pb.h>

#include "graph/ir/ir.h"

namespace onnxrun {

/// It has no type for maps, and for containers that are nested too deep.
Declaration declaration_of(const onnx::TypeProto& type);

Metadata metadata_of(const onnx::ModelProto& model);

}  // namespace onnxrun
