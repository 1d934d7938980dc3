// Which of Winograd's schemes each axis of a convolution gets, and the filters that go with them.
#pragma once

#include "kernels/native/convolution.h"
#include "kernels/simd/winograd.h"

namespace onnxrun {

/// An axis is transformed, or else direct: its taps are then part of the products.
struct WinogradAxis {
  const simd::Scheme* scheme = simd::schemes.data();
  /// How many results one row of the products makes. A direct last axis may make several, so that
  /// few filters fill a vector.
  int64_t tile = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;

  bool is_direct() const { return scheme == simd::schemes.data(); }
  int64_t points() const { return scheme->points; }
  int64_t step() const { return tile * stride; }
  /// How much of the input so many tiles read.
  int64_t extent(int64_t tiles) const {
    return (((tiles * tile) - 1) * stride) + ((kernel - 1) * dilation) + 1;
  }
  /// How long the axis is for the products of one point.
  int64_t lines(int64_t tiles) const { return is_direct() ? extent(tiles) : tiles; }
  int64_t taps() const { return is_direct() ? ((tile - 1) * stride) + kernel : 1; }
};

struct WinogradPlan {
  /// The one with the least estimated cost. It may have no axis but direct ones.
  static WinogradPlan cheapest(const Filters& filters);

  int64_t points() const { return axes[0].points() * axes[1].points() * axes[2].points(); }
  int64_t taps() const { return axes[0].taps() * axes[1].taps() * axes[2].taps(); }
  /// The matrix of each point has a row for each direct tap and channel.
  int64_t depth() const { return taps() * in_channels; }
  int64_t columns() const { return (axes[2].is_direct() ? axes[2].tile : 1) * out_channels; }
  PanelLayout layout() const {
    return PanelLayout::in_runs(1, taps(), in_channels, columns(), is_int16);
  }
  /// The matrices of all points, one after another.
  Packing packing() const;

  /// Depth, height and width. Those that a convolution lacks are direct, with one tap.
  std::array<WinogradAxis, 3> axes;
  int64_t in_channels;
  int64_t out_channels;
  bool is_int16 = false;
};

/// Whether the algorithm is fit for a Conv, and faster than the direct one.
bool suits_winograd(const PrepareContext& node);

}  // namespace onnxrun
