// The native implementations of float32 convolutions with up to three spatial axes.
#pragma once

#include "kernels/native/int16_choice.h"
#include "kernels/native/product.h"

namespace onnxrun {

/// Each gives null unless it is a good choice. `direct` and `by_phases` take nearly all that the
/// others leave.
Prepared planar_convolution(const PrepareContext& node);
Prepared depthwise_convolution(const PrepareContext& node);
Prepared winograd_convolution(const PrepareContext& node);
Prepared direct_convolution(const PrepareContext& node);
/// For onnxrun.BlockConv and onnxrun.ExpandedConv.
Prepared block_convolution(const PrepareContext& node);
Prepared expanded_convolution(const PrepareContext& node);
/// For ConvTranspose.
Prepared planar_conv_transpose(const PrepareContext& node);
Prepared upsampling(const PrepareContext& node);
Prepared by_phases(const PrepareContext& node);

/// What holds for a convolution in every run.
struct Filters {
  /// Nothing unless the weights are within reach of these implementations.
  static std::optional<Filters> of_conv(const PrepareContext& node);
  static std::optional<Filters> of_conv_transpose(const PrepareContext& node);

  /// Its padding and its positions are symbolic where they vary.
  Window window;
  int64_t groups;
  /// Of one group.
  int64_t in_channels;
  int64_t out_channels;
  int64_t taps;
  bool allows_int16 = false;

  /// For a product that converts each tap of a window as it packs it.
  bool taps_take_int16() const { return allows_int16 && int16_pays(in_channels, out_channels); }

  /// Whether vectors can run across the groups, as in a depthwise convolution.
  bool is_channelwise() const;
  /// Whether vectors across all the filters would be mostly idle.
  bool are_few() const;
};

/// The floating-point operations of a direct computation.
double convolution_flops(const BindContext& node, bool is_transposed);

class NativeConvolution : public Implementation {
 public:
  void bind(const BindContext& node, Routine& routine) const final;

 protected:
  explicit NativeConvolution(bool is_transposed = false) : is_transposed_(is_transposed) {}

  /// Computes all of the node into `y`, which is channels-last float32. Its input is not empty.
  virtual void convolve(const BindContext& node, Routine& routine, const Operand& y) const = 0;

 private:
  bool is_transposed_;
};

/// Writes the bias, or zeros, to every position of `y`.
void fill_with_bias(Routine& routine, const std::optional<Operand>& bias, const Operand& y);

}  // namespace onnxrun
