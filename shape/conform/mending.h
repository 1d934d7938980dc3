// One node while its breaches are mended. A remedy adds nodes before it and rewrites it, so the
// node keeps its name and its outputs. Inference follows along, and so one pass also finds the
// breaches that others hide.
#pragma once

#include <functional>
#include <map>

#include "graph/onnx/model_file.h"
#include "shape/infer/inference.h"

namespace onnxrun {

class Mending {
 public:
  using Settings = std::vector<std::pair<std::string, Attributes::Entry>>;

  /// Added nodes are of `opset`.
  Mending(Model& model, Inference& facts, const Node& original, int64_t opset)
      : node(original), model_(model), facts_(facts), original_(original), opset_(opset) {}

  /// Of the node's inputs. Nothing is known of one that is left out.
  Fact fact(size_t input) const;
  DType type(size_t input) const;
  std::optional<size_t> rank(size_t input) const;
  const Tensor* constant(size_t input) const { return model_.constant(node.input(input)); }
  /// Those that are known to be tensors of numbers or bools, if the operator is a standard one.
  std::vector<size_t> arithmetic_inputs() const;
  /// Of its first output.
  DType declared_type() const;
  int64_t opset() const { return opset_; }
  const Model& model() const { return model_; }

  ValueId add(std::string_view op, std::vector<ValueId> inputs, const Settings& settings = {});
  ValueId add(Tensor constant);
  ValueId integers(const Shape& values) { return add(Tensor::of({std::ssize(values)}, values)); }
  ValueId scalar(double value, DType of_type);
  ValueId cast(ValueId id, DType to);

  void set_input(size_t input, ValueId id);
  /// The node loses all else but its name and its outputs.
  void become(std::string_view op, std::vector<ValueId> inputs, const Settings& settings = {});
  /// Reads the node, and makes later additions, as of another opset.
  void move_to(int64_t opset);

  /// Without a `remedy`, the node must be left as it is.
  Breach& report(std::string complaint, std::string remedy = {});
  void write(ModelFile& file) const;

  Node node;
  std::vector<Breach> breaches;

 private:
  Model& model_;
  Inference& facts_;
  const Node& original_;
  int64_t opset_;
  std::vector<ValueId> constants_;
  std::vector<Node> added_;
};

/// Detects, explains and mends one kind of breach.
using Mender = std::function<void(Mending&)>;

/// Applies a Mender to each node of a model.
class MendingPass {
 public:
  MendingPass(Model model, int64_t opset, const Mender& mender);

  std::vector<Breach> breaches() const;
  /// Into the file whose outline the model is.
  void write(ModelFile& file) const;

 private:
  std::optional<Node> visit(const Node& node, Reach reach, int64_t opset, const Mender& mender);
  bool fails(const Node& node) const;

  Model model_;
  std::unordered_set<const Node*> live_;
  Inference facts_;
  /// By `Node::origin`.
  std::map<int32_t, Mending> mendings_;
};

}  // namespace onnxrun
