// Visiting the parts of ONNX's messages, subgraphs included.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <string>

namespace onnxrun {

/// The graph, and then each one nested in it.
void for_each_graph_proto(onnx::GraphProto& graph,
                          const std::function<void(onnx::GraphProto&)>& visit);

enum class Mention { definition, use, annotation };

/// Each place where a tensor's name stands.
void for_each_name(onnx::GraphProto& graph,
                   const std::function<void(std::string&, Mention)>& visit);

/// Weights and attributes, those of functions too.
void for_each_tensor(onnx::ModelProto& model, const std::function<void(onnx::TensorProto&)>& visit);

}  // namespace onnxrun
