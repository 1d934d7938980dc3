// From a file's bytes to ONNX's protobuf messages.
#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>

#include "graph/onnx/skim.h"

namespace onnxrun {

bool parse_message(google::protobuf::MessageLite& message, std::string_view bytes);

/// `subject` is what errors call the bytes. With `skipped`, large weights are left in them.
onnx::ModelProto parse_model(std::string_view bytes, const std::string& subject,
                             SkippedData* skipped = nullptr);

}  // namespace onnxrun
