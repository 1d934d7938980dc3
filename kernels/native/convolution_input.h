// The data of a Conv, or what an onnxrun.BlockConv makes of its own: normalised, or concatenated.
#pragma once

#include "kernels/native/channel_norm.h"

namespace onnxrun {

class ConvolutionInput {
 public:
  ConvolutionInput(const BindContext& node, Routine& routine);

  /// Whether it exists only in the buffers that `read` fills.
  bool is_staged() const { return normalize_ || parts_.size() > 1; }
  const Shape& shape() const { return shape_; }

  /// Whole pixels of one image, channels-last. `offset` and `count` are in elements.
  const float* read(const Call& call, int64_t offset, int64_t count, float* buffer) const;

 private:
  std::vector<Operand> parts_;
  Shape shape_;
  std::optional<Normalizer> normalize_;
};

}  // namespace onnxrun
