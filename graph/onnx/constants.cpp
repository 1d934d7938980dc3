#include "graph/onnx/constants.h"

#include "graph/core/text.h"
#include "graph/onnx/names.h"
#include "graph/onnx/traversal.h"

namespace onnxrun {

std::vector<Breach> store_constants_as_tensors(onnx::GraphProto& main) {
  std::vector<Breach> breaches;
  for_each_graph_proto(main, [&](onnx::GraphProto& graph) {
    for (auto& node : *graph.mutable_node()) {
      if (node.op_type() != "Constant" || node.attribute_size() != 1) continue;
      onnx::AttributeProto& value = *node.mutable_attribute(0);
      const std::string name = value.name();
      const bool is_integral = name.starts_with("value_int");
      if (!is_integral && !name.starts_with("value_float")) continue;
      onnx::TensorProto tensor;
      tensor.set_data_type(is_integral ? onnx::TensorProto::INT64 : onnx::TensorProto::FLOAT);
      if (name.ends_with('s')) {
        tensor.add_dims(is_integral ? value.ints_size() : value.floats_size());
        *tensor.mutable_int64_data() = value.ints();
        *tensor.mutable_float_data() = value.floats();
      } else {
        is_integral ? tensor.add_int64_data(value.i()) : tensor.add_float_data(value.f());
      }
      value.Clear();
      value.set_name("value");
      value.set_type(onnx::AttributeProto::TENSOR);
      *value.mutable_t() = std::move(tensor);
      breaches.push_back({describe(node),
                          format("takes the attribute {} only from opset 12 on", quote(name)),
                          "its value becomes a tensor", node.name()});
    }
  });
  return breaches;
}

}  // namespace onnxrun
