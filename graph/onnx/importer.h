// From ONNX's protobuf messages to the IR, for the files of this folder alone.
#pragma once

#include <onnx/onnx_pb.h>

#include "graph/ir/ir.h"
#include "graph/onnx/external_data.h"

namespace onnxrun {

/// The messages behind the parts of a Model.
struct ProtoIndex {
  struct Place {
    onnx::GraphProto* graph;
    onnx::NodeProto* node;
  };

  /// By `Node::origin`. An inlined node has the place of the one that it comes from.
  std::vector<Place> nodes;
  std::vector<onnx::GraphProto*> value_graphs;  ///< By ValueId: the graph that defines it.
};

/// The model's large weights borrow from `bytes`.
Model borrow_model(const SharedBytes& bytes, const std::string& subject, ExternalData& external);

/// Moves the weights out of `proto`.
Model take_model(onnx::ModelProto& proto, ExternalData& external);

/// Leaves `proto` as it is, and large weights borrow their data from there, or have none.
/// If it `is_lenient`, nodes may have the attributes of other opsets.
Model outline_model(onnx::ModelProto& proto, ExternalData& external, ProtoIndex& index,
                    bool is_lenient);

}  // namespace onnxrun
