// Turns a node's Fault into an Error that a person can act on.
#pragma once

#include <onnxrun/error.h>

#include <memory>
#include <mutex>

#include "shape/infer/inference.h"

namespace onnxrun {

class Analysis;
class Trial;

/// A failure in a run, as the engine saw it.
struct RunFailure : std::exception {
  RunFailure(Fault cause, const Node& node)
      : fault(std::move(cause)), origin(node.origin), op(label_of(node)) {}

  Fault fault;
  /// `Node::origin` of the node that failed.
  int32_t origin;
  /// Its operator, or those that a rewrite has made it of.
  std::string op;
  /// The feeds, and every other tensor whose size the run had found by then.
  Observations observed;
};

/// Explains the failures of one model's runs, from any thread. What depends on the model alone is
/// worked out once, so that a stream of bad requests stays cheap.
class Explainer {
 public:
  /// `model` is the user's own, before any rewrite.
  explicit Explainer(const Model& model) : model_(model) {}

  Error explain(const RunFailure& failure);

 private:
  /// The rules that the feeds break, and the repair that would help.
  std::string advice(const Observations& observed, const Node& node);

  const Model& model_;
  std::mutex mutex_;
  std::shared_ptr<const Analysis> analysis_;
  std::shared_ptr<const Trial> best_repair_;
  bool is_too_intricate_ = false;
};

/// A fault that `facts` found without a run.
Error explain(const Model& model, const Finding& finding, const Inference& facts);

/// "onnxrun repair model.onnx --output fixed.onnx"
std::string repair_command(const Model& model);

/// A line of help if the trial mends the node, or one that leads to it. Else empty.
std::string repair_advice(const Trial& trial, const Node& node);

/// Throws an explained Error if no input at all could run the model, if an operator is not
/// supported, or if a node lacks an input.
void require_runnable(const Model& model);

}  // namespace onnxrun
