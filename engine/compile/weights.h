// The plan's own forms of a model's weights: one of each, however many nodes read it.
#pragma once

#include <unordered_map>

#include "engine/compile/plan.h"

namespace onnxrun {

class WeightStore {
 public:
  explicit WeightStore(Tuning tuning) : tuning_(tuning) {}

  /// What the step's kernel wants to keep of its weights, not yet packed. It may be null.
  std::shared_ptr<PackedWeights> adopt(const Step& step, const Model& model,
                                       const Inference& facts);

  /// Packs those, and copies the other weights that may still lie in the model's file.
  void take_all(Plans& plans);

 private:
  struct Adopted {
    Node node;
    std::shared_ptr<PackedWeights> weights;
  };

  void copy_constants(Plan& plan);

  Tuning tuning_;
  std::unordered_multimap<ValueId, Adopted> adopted_;
  /// A node may be in several plans.
  std::unordered_map<ValueId, std::shared_ptr<PackedWeights>> by_result_;
  /// In the order of the plan.
  std::vector<PackedWeights*> to_pack_;
  std::unordered_map<ValueId, Tensor> copies_;
};

}  // namespace onnxrun
