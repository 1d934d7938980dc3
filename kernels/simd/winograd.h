// Winograd's algorithm along one axis: a tile of results from fewer products than it has taps.
#pragma once

#include <array>

#include "kernels/simd/product.h"

namespace onnxrun::simd {

/// F(tile, kernel) at some stride. With these matrices, a tile is output * ((filter * w) . (input *
/// x)), where x is the `span` of the axis that the tile reads, and `.` multiplies point by point.
struct Scheme {
  static constexpr int largest = 13;
  using Matrix = std::array<std::array<float, largest>, largest>;

  /// Each phase of the stride is a convolution of its own, with every `stride`th tap.
  constexpr Scheme(int results, int taps, int step = 1)
      : tile(results), kernel(taps), stride(step), span(((tile - 1) * stride) + kernel) {
    for (int phase = 0; phase < stride; ++phase) {
      const int own_taps = (kernel - phase + stride - 1) / stride;
      own_taps == 1 ? add_single_tap(phase) : add_interpolation(phase, own_taps);
    }
  }

  int tile;
  int kernel;
  int stride;
  int span;
  int points = 0;
  Matrix input{};   ///< points by span
  Matrix filter{};  ///< points by kernel
  Matrix output{};  ///< tile by points

 private:
  constexpr void add_single_tap(int phase) {
    for (int i = 0; i < tile; ++i, ++points)
      input[points][phase + (i * stride)] = filter[points][phase] = output[i][points] = 1;
  }

  /// Toom and Cook's: evaluate at some numbers and at infinity, and interpolate after Lagrange.
  constexpr void add_interpolation(int phase, int taps) {
    using Polynomial = std::array<double, largest>;
    const int count = tile + taps - 2;
    // For F(4, 3), 5/8 and 3/2 lose fewer bits than the usual 1 and 2.
    const Polynomial roots = count == 4 || count == 5 ? Polynomial{0, 0.625, -0.625, 1.5, -1.5}
                                                      : Polynomial{0, 1, -1, 0.5, -0.5, 2, -2};
    for (int i = 0; i <= count; ++i, ++points) {
      Polynomial vanishing{1};
      double value = 1;
      for (int other = 0; other < count; ++other) {
        if (other == i) continue;
        for (int k = count; k >= 0; --k)
          vanishing[k] = (k > 0 ? vanishing[k - 1] : 0) - (roots[other] * vanishing[k]);
        value *= roots[i] - roots[other];
      }
      for (int k = 0; k <= count; ++k)
        input[points][phase + (k * stride)] = static_cast<float>(vanishing[k]);
      if (i == count) filter[points][phase + ((taps - 1) * stride)] = output[tile - 1][points] = 1;
      double power = 1;
      for (int k = 0; i < count && k < count; ++k, power *= roots[i]) {
        if (k < taps) filter[points][phase + (k * stride)] = static_cast<float>(power / value);
        if (k < tile) output[k][points] = static_cast<float>(power);
      }
    }
  }
};

/// Each has code of its own. The first only copies.
inline constexpr auto schemes = std::to_array<Scheme>(
    {{1, 1}, {2, 3}, {4, 3}, {2, 5}, {4, 5}, {2, 7}, {2, 3, 2}, {4, 3, 2}, {4, 7, 2}});

/// A transform is applied to each element of some runs, and again at `count` places.
struct Runs {
  int64_t length;
  int64_t count = 1;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

/// The input transform of one of the `schemes`: from a run for each element of its span, to one
/// for each point. Those lie `stride` apart.
void spread(const Scheme& scheme, const float* const* from, float* to, int64_t stride,
            const Runs& runs);

/// The runs of a tile's first `count` results.
struct Results {
  float* y;
  int64_t stride;
  int64_t count;
};

/// The output transform. The bias of the epilogue has an entry for each element of a run.
void collect(const Scheme& scheme, const float* from, int64_t stride, const Results& results,
             const Runs& runs, const Epilogue& epilogue = {});

}  // namespace onnxrun::simd
