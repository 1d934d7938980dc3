// Reading channels-last data between its pixels, at coordinates that are known only in a run.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "kernels/compose/arithmetic.h"

namespace onnxrun {

/// The pixels along one axis that a coordinate reads.
template <class T>
struct Taps {
  std::array<int64_t, 4> offsets;  ///< In elements.
  std::array<T, 4> weights;
  int count = 0;

  /// A pixel outside the axis counts as 0.
  void add(int64_t position, T weight, int64_t size, int64_t stride) {
    if (position < 0 || position >= size) return;
    offsets[count] = position * stride;
    weights[count++] = weight;
  }

  static Taps linear(T coordinate, int64_t size, int64_t stride) {
    Taps taps;
    if (!(coordinate > -1 && coordinate < static_cast<T>(size))) return taps;
    const T low = std::floor(coordinate);
    taps.add(static_cast<int64_t>(low), 1 - (coordinate - low), size, stride);
    taps.add(static_cast<int64_t>(low) + 1, coordinate - low, size, stride);
    return taps;
  }
};

/// Adds to `y` the channels of `x` at each combination of one tap from every axis.
template <class T>
void accumulate_taps(const T* x, std::span<const Taps<T>> axes, T weight, T* y, int64_t channels) {
  const Taps<T>& taps = axes[0];
  for (int i = 0; i < taps.count; ++i) {
    if (axes.size() == 1) {
      accumulate_scaled(x + taps.offsets[i], weight * taps.weights[i], y, channels);
    } else {
      accumulate_taps(x + taps.offsets[i], axes.subspan(1), weight * taps.weights[i], y, channels);
    }
  }
}

}  // namespace onnxrun
