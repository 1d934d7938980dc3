#include "graph/onnx/functions.h"

#include "graph/onnx/opsets.h"

namespace onnxrun {

Functions::Functions(const onnx::ModelProto& model) {
  for (const auto& each : model.functions())
    by_name_[{normalized_domain(each.domain()), each.name(), each.overload()}] = &each;
}

const onnx::FunctionProto* Functions::called_by(const onnx::NodeProto& node) const {
  const auto found =
      by_name_.find({normalized_domain(node.domain()), node.op_type(), node.overload()});
  return found != by_name_.end() ? found->second : nullptr;
}

double Functions::node_count(const onnx::FunctionProto& function, size_t depth) {
  if (depth >= deepest_call) return 0;
  const auto [entry, is_new] = node_counts_.try_emplace(&function, 0);
  if (is_new) entry->second = node_count(function.node(), depth + 1);
  return entry->second;
}

double Functions::node_count(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                             size_t depth) {
  double count = nodes.size();
  for (const onnx::NodeProto& node : nodes) {
    if (const auto* function = called_by(node)) count += node_count(*function, depth);
    for (const auto& attribute : node.attribute()) count += node_count(attribute.g().node(), depth);
  }
  return count;
}

}  // namespace onnxrun
