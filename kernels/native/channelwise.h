// Windows that treat each channel by itself: depthwise convolution and pooling.
#pragma once

#include <functional>

#include "kernels/core/routine.h"
#include "kernels/native/window_iterator.h"

namespace onnxrun {

/// Calls `fold` on blocks of positions, on all threads. `x` and `y` are channels-last float32, and
/// the window has at most `most_masked_taps`. Taps in the padding read `filler`.
void add_channelwise(Routine& routine, std::string_view implementation, const Window& window,
                     const Operand& x, const Operand& y, float filler,
                     std::function<void(const Call&, const simd::Rows&)> fold);

}  // namespace onnxrun
