// What has to be kept of a tensor to measure its distance from another.
#pragma once

#include <onnxrun/compare.h>

#include <vector>

#include "kernels/core/layout.h"

namespace onnxrun {

/// A count sketch: each element is added to one of a few sums, with a sign, as a hash of its index
/// says. That keeps 2-norms within a few percent, wherever in the tensor two differ.
class Sketch {
 public:
  Sketch(const Tensor& tensor, const Layout& layout);

  /// Whether both hold floats, or both do not. Else one may be the other's quantized form.
  bool is_like(const Sketch& other) const { return is_floating_ == other.is_floating_; }
  /// Sets the error, and the note.
  void measure_from(const Sketch& reference, Difference& difference) const;

 private:
  void add(uint64_t index, double value, bool is_exact);

  Shape shape_;
  bool is_floating_;
  std::vector<double> sums_;
  /// Of the finite elements.
  double squares_ = 0;
  /// A hash of where the NaNs and the infinities are.
  uint64_t irregular_ = 0;
};

/// The same measure, but exact, for row-major tensors of any type and for sequences.
void measure(const Tensor& tensor, const Tensor& reference, Difference& difference);

}  // namespace onnxrun
