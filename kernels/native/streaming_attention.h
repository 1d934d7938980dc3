// Attention for the few queries of a decoder, which would not repay packing.
#pragma once

#include "kernels/native/attention.h"

namespace onnxrun {

bool suits_streaming(const Attention& attention);
/// `y` is float32, with dense rows.
void add_streaming_attention(Routine& routine, const Attention& attention);

}  // namespace onnxrun
