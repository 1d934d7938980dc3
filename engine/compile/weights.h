// The plan's own forms of a model's weights: one of each, however many nodes read it.
#pragma once

#include <unordered_map>

#include "engine/compile/plan.h"
#include "shape/infer/inference.h"

namespace onnxrun {

class WeightStore {
 public:
  /// The implementation of the step's node, whose weights are not packed yet. It may be null.
  Prepared prepare(const Step& step, const Model& model, const Inference& facts);

  /// Packs those, and copies the other weights that may still lie in the model's file.
  void take_all(Plans& plans);

 private:
  struct Owner {
    Node node;
    Prepared implementation;
  };

  void copy_constants(Plan& plan);

  /// The implementations that hold weights, by input 1 of their node.
  std::unordered_multimap<ValueId, Owner> owners_;
  /// A node may be in several plans.
  std::unordered_map<ValueId, Prepared> by_result_;
  /// In the order of the plan.
  std::vector<Implementation*> to_pack_;
  std::unordered_map<ValueId, Tensor> copies_;
};

}  // namespace onnxrun
