// Loops over whole pixels of channels-last data. They see it as periods: as many pixels as fill
// whole vectors, so that few channels leave no lane idle. The last period may be short.
#pragma once

#include <cmath>
#include <cstdint>

namespace onnxrun::simd {

/// `moments` has three periods: of counts, of means, and of the sums of squared deviations from
/// those. It takes in `count` more elements, and reads them twice.
void accumulate_moments(const float* x, int64_t count, int64_t period, float* moments);

/// max(x < 0 ? slope * x : x, low), which covers Relu and LeakyRelu.
struct Rectifier {
  float slope = 1;
  float low = -INFINITY;
};

/// y = rectifier((x - mean) * factor + shift). `table` has a period for each of the three.
void normalize_channels(const float* x, int64_t count, int64_t period, const float* table,
                        Rectifier rectifier, float* y);

}  // namespace onnxrun::simd
