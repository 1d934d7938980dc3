#include "graph/onnx/traversal.h"

namespace onnxrun {
namespace {

using TensorVisitor = std::function<void(onnx::TensorProto&)>;

void visit_sparse(onnx::SparseTensorProto& sparse, const TensorVisitor& visit) {
  if (sparse.has_values()) visit(*sparse.mutable_values());
  if (sparse.has_indices()) visit(*sparse.mutable_indices());
}

void visit_graph(onnx::GraphProto& graph, const TensorVisitor& visit);

void visit_attributes(google::protobuf::RepeatedPtrField<onnx::AttributeProto>& attributes,
                      const TensorVisitor& visit) {
  for (auto& attribute : attributes) {
    if (attribute.has_t()) visit(*attribute.mutable_t());
    if (attribute.has_sparse_tensor()) visit_sparse(*attribute.mutable_sparse_tensor(), visit);
    if (attribute.has_g()) visit_graph(*attribute.mutable_g(), visit);
    for (auto& tensor : *attribute.mutable_tensors()) visit(tensor);
  }
}

void visit_graph(onnx::GraphProto& graph, const TensorVisitor& visit) {
  for (auto& weight : *graph.mutable_initializer()) visit(weight);
  for (auto& weight : *graph.mutable_sparse_initializer()) visit_sparse(weight, visit);
  for (auto& node : *graph.mutable_node()) visit_attributes(*node.mutable_attribute(), visit);
}

}  // namespace

void for_each_graph_proto(onnx::GraphProto& graph,
                          const std::function<void(onnx::GraphProto&)>& visit) {
  visit(graph);
  for (auto& node : *graph.mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_graph_proto(*attribute.mutable_g(), visit);
    }
  }
}

void for_each_name(onnx::GraphProto& graph,
                   const std::function<void(std::string&, Mention)>& visit) {
  using enum Mention;
  for_each_graph_proto(graph, [&](onnx::GraphProto& each) {
    for (auto& info : *each.mutable_input()) visit(*info.mutable_name(), definition);
    for (auto& info : *each.mutable_output()) visit(*info.mutable_name(), use);
    for (auto& info : *each.mutable_value_info()) visit(*info.mutable_name(), annotation);
    for (auto& weight : *each.mutable_initializer()) visit(*weight.mutable_name(), definition);
    for (auto& weight : *each.mutable_sparse_initializer()) {
      visit(*weight.mutable_values()->mutable_name(), definition);
    }
    for (auto& node : *each.mutable_node()) {
      for (std::string& name : *node.mutable_input()) visit(name, use);
      for (std::string& name : *node.mutable_output()) visit(name, definition);
    }
  });
}

void for_each_tensor(onnx::ModelProto& model, const TensorVisitor& visit) {
  visit_graph(*model.mutable_graph(), visit);
  for (auto& function : *model.mutable_functions()) {
    visit_attributes(*function.mutable_attribute_proto(), visit);
    for (auto& node : *function.mutable_node()) visit_attributes(*node.mutable_attribute(), visit);
  }
}

}  // namespace onnxrun
