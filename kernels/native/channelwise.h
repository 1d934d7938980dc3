// Windows that treat each channel by itself: depthwise convolution and pooling.
#pragma once

#include "kernels/native/convolution.h"

namespace onnxrun {

/// Calls `fold` on blocks of positions, on all threads. `x` and `y` are channels-last float32. Taps
/// in the padding read `filler`. With over `most_masked_taps`, the positions do not tell which
/// those are.
void add_channelwise(Routine& routine, std::string_view implementation, Window window, Operand x,
                     const Operand& y, float filler,
                     std::function<void(const Call&, const simd::Rows&)> fold);

/// The weights as `simd::convolve_depthwise` and `simd::convolve_groups` take them.
Packing channelwise_packing(const Filters& filters);

}  // namespace onnxrun
