// Where a size came from. Only ever asked after a failure, so it may take its time.
#pragma once

#include <string>
#include <vector>

#include "shape/infer/inference.h"

namespace onnxrun {

/// Whether it is one of these standard operators.
bool is_any_of(const Node& node, std::initializer_list<std::string_view> operators);
bool is_reshape(const Node& node);

class History {
 public:
  /// Tells of the sizes in `sizes`, which must be an inference over `model`.
  History(const Model& model, const Inference& sizes);

  const Model& model() const { return model_; }
  const Node* producer(ValueId id) const { return producers_[id]; }

  /// One sentence for each node that had a hand in the size, latest first, and then its source.
  std::vector<std::string> trace(TensorAxis at) const;

  /// The nodes that had a hand in the size, latest first.
  std::vector<const Node*> shapers(TensorAxis at) const;

  /// Follows the size back through the nodes that only pass it on.
  TensorAxis skip_copies(TensorAxis at) const;
  /// Likewise, but it stops at the result of a Reshape or a Flatten.
  TensorAxis skip_to_reshape(TensorAxis at) const;

  /// For each value, whether `id` depends on it.
  std::vector<bool> ancestry(ValueId id) const;
  /// The inputs of the model whose values reach `id`.
  std::vector<ValueId> inputs_behind(ValueId id) const;

  /// "input 'x'", "constant 'w'" or "'y'"
  std::string describe_value(ValueId id) const;

 private:
  /// The axes of the producer's inputs that a size is made from.
  struct Derivation {
    std::vector<TensorAxis> sources;
    bool copied = false;
  };

  /// Whether a trial made the value up for an edited node. The model knows nothing of it.
  bool is_stand_in(ValueId id) const { return id >= std::ssize(producers_); }

  Derivation derive(TensorAxis at) const;
  Derivation derive_from_reshape(const Node& node, TensorAxis at) const;
  std::string describe_step(TensorAxis at, const std::vector<TensorAxis>& sources) const;
  std::string describe_axis(TensorAxis at) const;
  const Dims& shape(ValueId id) const { return sizes_[id].shape.value(); }
  const Dim& size(TensorAxis at) const { return shape(at.value)[at.axis]; }

  const Model& model_;
  const Inference& sizes_;
  std::vector<const Node*> producers_;
};

}  // namespace onnxrun
