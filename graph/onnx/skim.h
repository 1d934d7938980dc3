// Parses a model without copying its large weights, which protobuf itself would do.
#pragma once

#include <onnx/onnx_pb.h>

#include <string_view>
#include <unordered_map>

namespace onnxrun {

/// The `raw_data` that was left where it is, by the tensor that it belongs to.
using SkippedData = std::unordered_map<const onnx::TensorProto*, std::string_view>;

/// Returns false if the bytes are no model.
bool skim_model(std::string_view bytes, onnx::ModelProto& model, SkippedData& skipped);

}  // namespace onnxrun
