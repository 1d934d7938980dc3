// The most that this machine can do on all its threads, to hold the engine's rates against.
#pragma once

#include <cstddef>

namespace onnxrun::micro {

/// Float32 FLOP/s of fused multiply-adds that never leave the registers. Measured once.
double peak_flops();

/// Bytes read and written per second by a copy of `bytes`. The size decides which cache serves it.
/// Measured once for each size.
double peak_bandwidth(size_t bytes);

}  // namespace onnxrun::micro
