// The versions of the standard that a file says it follows.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <vector>

namespace onnxrun {

/// "" for both names of the standard domain.
std::string normalized_domain(const std::string& domain);

/// By domain.
using Opsets = std::map<std::string, int64_t>;

/// Throws if the model names none.
Opsets opsets_of(const onnx::ModelProto& model);

/// A function has its caller's opset in each domain for which it names none.
Opsets opsets_of(const onnx::FunctionProto& function, Opsets of_caller);

/// One for each version that is newer than onnxrun knows.
std::vector<std::string> version_warnings(const onnx::ModelProto& model);

}  // namespace onnxrun
