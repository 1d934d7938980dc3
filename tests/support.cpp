#include "tests/support.h"

#include <google/protobuf/text_format.h>
#include <onnx/defs/parser.h>

#include <random>

#include "graph/core/text.h"
#include "graph/onnx/import.h"
#include "shape/infer/inference.h"
#include "shape/infer/input_facts.h"

namespace onnxrun::test {

std::string model_bytes(std::string_view graph, int opset, const NamedTensors& weights) {
  const std::string text =
      graph.starts_with('<')
          ? std::string(graph)
          : format(R"(<ir_version: 10, opset_import: ["": {}]> {})", opset, graph);
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  for (const auto& [name, tensor] : weights) {
    onnx::TensorProto& weight = *proto.mutable_graph()->add_initializer();
    weight.set_name(name);
    weight.set_data_type(static_cast<int32_t>(tensor.type()));
    for (const int64_t size : tensor.shape()) weight.add_dims(size);
    weight.set_raw_data(std::string(static_cast<const char*>(tensor.data()), tensor.bytes()));
  }
  return proto.SerializeAsString();
}

std::string tensor_bytes(const std::string& tensor_proto) {
  onnx::TensorProto proto;
  if (!google::protobuf::TextFormat::ParseFromString(tensor_proto, &proto))
    throw std::logic_error("not a TensorProto: " + tensor_proto);
  return proto.SerializeAsString();
}

Model parse_model(std::string_view graph, int opset) {
  return import_model_bytes({model_bytes(graph, opset)}).model;
}

Session open_bytes(std::string_view bytes, const Options& options) {
  return Session(std::as_bytes(std::span(bytes)), options);
}

Session open_session(std::string_view graph, const Options& options) {
  return open_bytes(model_bytes(graph), options);
}

std::string Inferred::of(std::string_view tensor) const {
  return to_string(facts[id_of(model, tensor)]);
}

std::string Inferred::values_of(std::string_view tensor) const {
  return values_to_string(facts[id_of(model, tensor)]);
}

Inferred infer(std::string_view graph, int opset) {
  Inferred result{parse_model(graph, opset)};
  Inference inference(result.model, intended_inputs(result.model).facts);
  inference.run();
  for (ValueId id = 0; id < std::ssize(result.model.values); ++id)
    result.facts.push_back(inference[id]);
  for (const Finding& finding : inference.findings())
    result.faults.emplace_back(finding.fault.what());
  return result;
}

ValueId id_of(const Model& model, std::string_view name) {
  const auto found = std::ranges::find(model.values, name, &Value::name);
  if (found == model.values.end()) throw std::logic_error("there is no value " + quote(name));
  return static_cast<ValueId>(found - model.values.begin());
}

Tensor normal(const Shape& shape) {
  Tensor tensor(DType::float32, shape);
  std::mt19937 random(tensor.size());
  std::normal_distribution<float> distribution;
  for (float& value : tensor.mutable_values<float>()) value = distribution(random);
  return tensor;
}

}  // namespace onnxrun::test
