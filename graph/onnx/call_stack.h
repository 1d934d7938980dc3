// The calls whose functions are being inlined. A few nested calls can stand for billions of nodes,
// so they are counted before they are read.
#pragma once

#include "graph/ir/ir.h"
#include "graph/onnx/functions.h"

namespace onnxrun {

class CallStack {
 public:
  explicit CallStack(const onnx::ModelProto& model) : functions_(model) {}

  const Functions& functions() const { return functions_; }
  bool empty() const { return calls_.empty(); }
  const Node& outermost() const { return *calls_.front().node; }

  /// Throws if the call recurses, does not fit its function, or passes a limit.
  void enter(const onnx::FunctionProto& function, Node& call, const Model& model);
  void leave() { calls_.pop_back(); }
  void count_node() { ++nodes_; }

  /// A name inside a function follows that of its call, so that each call has its own.
  std::string prefixed(const std::string& name) const;

  /// Gives `node` the attribute that `reference` takes from the call, if the call has it.
  void pass_attribute(const onnx::AttributeProto& reference, Node& node, const Model& model);

 private:
  struct Call {
    const onnx::FunctionProto* function;
    Node* node;
    std::string prefix;
  };

  Functions functions_;
  std::vector<Call> calls_;
  /// What all calls so far have added to the model.
  int32_t nodes_ = 0;
  size_t bytes_ = 0;
};

}  // namespace onnxrun
