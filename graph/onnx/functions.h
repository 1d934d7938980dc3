// The functions that a model defines.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <tuple>

namespace onnxrun {

class Functions {
 public:
  static constexpr size_t deepest_call = 100;

  explicit Functions(const onnx::ModelProto& model);

  /// Null if the node is not a call.
  const onnx::FunctionProto* called_by(const onnx::NodeProto& node) const;

  /// How many nodes one call comes to. Calls that recurse or lie too deep count as one node each.
  double node_count(const onnx::FunctionProto& function, size_t depth = 0);

 private:
  double node_count(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, size_t depth);

  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> by_name_;
  std::map<const onnx::FunctionProto*, double> node_counts_;
};

}  // namespace onnxrun
