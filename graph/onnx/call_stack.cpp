#include "graph/onnx/call_stack.h"

#include <onnxrun/error.h>

#include <algorithm>
#include <utility>

#include "graph/core/limits.h"
#include "graph/core/text.h"

namespace onnxrun {

void CallStack::enter(const onnx::FunctionProto& function, Node& call, const Model& model) {
  const auto refusal = [&](const std::string& complaint) {
    return Error(ErrorKind::model, format("{} {}", describe(call, model), complaint), call.name);
  };
  std::string prefix = (call.name.empty() ? prefixed(call.op) : call.name) + "/";
  bytes_ += function.ByteSizeLong() + (prefix.size() * function.node_size());
  if (std::ranges::count(calls_, &function, &Call::function) > 0)
    throw refusal("calls a function from within that function");
  if (calls_.size() == Functions::deepest_call)
    throw refusal(format("is more than {} calls deep", Functions::deepest_call));
  if (nodes_ + functions_.node_count(function) > limits::nodes_from_calls)
    throw refusal(format("takes the model's functions beyond {} nodes", limits::nodes_from_calls));
  if (bytes_ > limits::bytes_from_calls) throw refusal("takes the model's functions beyond 2 GiB");
  if (std::ssize(call.inputs) > function.input_size() ||
      std::ssize(call.outputs) > function.output_size()) {
    throw refusal(format("has {} and {}, but its function has {} and {}",
                         count_of(std::ssize(call.inputs), "input"),
                         count_of(std::ssize(call.outputs), "output"), function.input_size(),
                         function.output_size()));
  }
  calls_.push_back({&function, &call, std::move(prefix)});
}

std::string CallStack::prefixed(const std::string& name) const {
  return calls_.empty() || name.empty() ? name : calls_.back().prefix + name;
}

void CallStack::pass_attribute(const onnx::AttributeProto& reference, Node& node,
                               const Model& model) {
  if (calls_.empty()) {
    throw Error(ErrorKind::model, format("{} refers to the attribute of a function, but is in none",
                                         describe(node, model)));
  }
  Node& call = *calls_.back().node;
  if (const auto* entry = call.attributes.given(reference.ref_attr_name()))
    return node.attributes.set(reference.name(), *entry);
  const auto graph = std::ranges::find(call.subgraphs, reference.ref_attr_name(), &Graph::role);
  if (graph == call.subgraphs.end()) return;
  // A copy would share its tensors, and what is known of them, with the original.
  if (graph->outputs.empty()) {
    throw Error(ErrorKind::unsupported,
                format("{} passes the graph {} to a function that uses it more than once",
                       describe(call, model), quote(graph->role)),
                call.name);
  }
  node.subgraphs.push_back(std::exchange(*graph, {.role = graph->role}));
  node.subgraphs.back().role = reference.name();
}

}  // namespace onnxrun
