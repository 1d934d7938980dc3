// Turns a node's Fault into an Error that a person can act on.
#pragma once

#include <onnxrun/error.h>

#include "shape/inference.h"

namespace onnxrun {

/// A failure in a run, as the engine saw it.
struct RunFailure : std::exception {
  RunFailure(Fault cause, int32_t node_origin) : fault(std::move(cause)), origin(node_origin) {}

  Fault fault;
  /// `Node::origin` of the node that failed.
  int32_t origin;
  /// The feeds, and every other tensor whose size the run had found by then.
  Observations observed;
};

/// `model` is the user's own, before any rewrite.
Error explain(const Model& model, const RunFailure& failure);

/// A fault that `facts` found without a run.
Error explain(const Model& model, const Finding& finding, const Inference& facts);

/// "onnxrun repair model.onnx --output fixed.onnx"
std::string repair_command(const Model& model);

class Trial;

/// A line of help if the trial mends the node, or one that leads to it. Else empty.
std::string repair_advice(const Trial& trial, const Node& node);

/// Throws an explained Error if no input at all could run the model, or if a node lacks an input.
void require_runnable(const Model& model);

}  // namespace onnxrun
