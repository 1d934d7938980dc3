// Convolutions whose constant float32 weights are packed for one algorithm when a model is loaded.
// The choice never depends on a run, so equal inputs give equal bits whatever ran before.
#pragma once

#include <memory>

#include "kernels/native/epilogue.h"

namespace onnxrun {

class TunedConvolution : public PackedWeights {
 public:
  /// Computes all of the node into `y`, which is channels-last float32. Its input is not empty.
  virtual void add(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
                   const Operand& y) const = 0;
};

/// What holds for a Conv or a ConvTranspose in every run.
struct ConvolutionFacts {
  ConvolutionFacts(const NodeView& node, Tensor given);

  Tensor weights;
  int64_t groups;
  Shape kernel;
  Shape strides;
  Shape dilations;
  /// The spatial sizes of the result. Symbolic where they vary.
  Dims result;

  int64_t taps() const { return weights.size() / weights.shape()[0] / weights.shape()[1]; }
};

/// Each gives null unless it is a good choice. This is the order of preference.
std::shared_ptr<TunedConvolution> depthwise_convolution(const ConvolutionFacts& facts);
std::shared_ptr<TunedConvolution> winograd_convolution(const ConvolutionFacts& facts);
std::shared_ptr<TunedConvolution> direct_convolution(const ConvolutionFacts& facts);

/// For a depthwise convolution into which a rewrite has merged an expansion.
std::shared_ptr<TunedConvolution> expanded_convolution(const Tensor& expansion,
                                                       const ConvolutionFacts& facts);

/// The weights of narrow groups as `simd::convolve_depthwise` and `simd::convolve_groups` take
/// them.
std::shared_ptr<float> pack_channelwise(const Tensor& weights);

/// For a ConvTranspose whose windows lie side by side.
std::shared_ptr<TunedConvolution> upsampling_convolution(const NodeView& node,
                                                         const ConvolutionFacts& facts);

}  // namespace onnxrun
