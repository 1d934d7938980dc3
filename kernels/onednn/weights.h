// A constant in the formats that primitives have asked for.
#pragma once

#include <mutex>

#include "kernels/onednn/primitive.h"

namespace onnxrun::onednn {

/// The format depends on a run's sizes, so packing has to wait for one. There is nearly always one
/// format, since later primitives are offered what exists. All callers of a Session share it.
class Weights {
 public:
  Weights(Tensor original, bool rounds_to_bfloat16)
      : original_(std::move(original)), rounds_to_bfloat16_(rounds_to_bfloat16) {}

  /// The float32 data that they are multiplied with, in the precision of the product.
  static Operand data_for(const Weights* weights, Routine& routine, const Operand& x,
                          const Layout& layout = {}) {
    const bool rounds = weights != nullptr && weights->rounds_to_bfloat16_;
    return rounds ? routine.read_as(x, DType::bfloat16, layout) : x;
  }

  /// Copies the constant out of the model's file.
  void detach();

  std::vector<Descriptor> formats() const;
  /// `plain` describes the constant as it was given. The routine keeps the result alive.
  Place in_format(Routine& routine, const Descriptor& wanted, const Descriptor& plain);
  Place as_given(Routine& routine);

 private:
  struct Copy {
    Descriptor format;
    Tensor data;
  };

  std::shared_ptr<const Copy> copy_in(const Descriptor& wanted);

  mutable std::mutex mutex_;
  /// Float32 is released once it has been packed, and unpacked if it is needed again. Bytes stay,
  /// since their packed forms hold sums too.
  std::optional<Tensor> original_;
  bool rounds_to_bfloat16_;
  Descriptor plain_;
  /// The first copy stays, and each later one lasts while a routine uses it.
  std::shared_ptr<const Copy> first_;
  std::vector<std::weak_ptr<const Copy>> copies_;
};

}  // namespace onnxrun::onednn
