// What rules work out from attributes and sizes. Kernels ask the same functions, with numbers.
#pragma once

#include <vector>

#include "shape/node_view.h"

namespace onnxrun {

/// How a window slides along one spatial axis.
struct WindowAxis {
  Dim kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad_begin;
  /// Negative where a ConvTranspose's output reaches beyond its last window.
  Dim pad_end;
  Dim output;

  Dim span() const { return ((kernel - 1) * dilation) + 1; }
};

using Window = std::vector<WindowAxis>;

Window conv_window(const NodeView& node);
Window conv_transpose_window(const NodeView& node);
Window pool_window(const NodeView& node);

struct SliceAxis {
  Dim start;
  Dim count;
  int64_t step = 1;
};

/// One entry for every axis of the data.
std::vector<SliceAxis> slice_axes(const NodeView& node);

struct PadAxis {
  Dim begin;
  Dim end;
};

/// One entry for every axis of the data. Negative amounts crop.
std::vector<PadAxis> pad_axes(const NodeView& node);

struct ResizeAxis {
  Dim output;
  /// What maps coordinates. It differs from output/input where the size was rounded.
  std::optional<float> scale;
  /// The position in `roi` and `scales`, if the axis is among those that the node lists.
  std::optional<size_t> listed_at;
};

std::vector<ResizeAxis> resize_axes(const NodeView& node);

/// Which axes of the data a Reduce, Arg or GlobalPool operator collapses.
std::vector<bool> reduced_axes(const NodeView& node);

/// Output axis i of a Transpose is input axis perm[i].
std::vector<size_t> permutation(const NodeView& node);

/// The axes [first, last) that a Softmax, LogSoftmax or Hardmax normalises over.
std::pair<size_t, size_t> softmax_axes(const NodeView& node);

struct Recurrence {
  Dim time;
  Dim batch;
  Dim hidden;
  int64_t directions;
  int64_t gates;
  bool batch_first;
};

/// Of an RNN, a GRU or an LSTM.
Recurrence recurrence(const NodeView& node);

/// The complaint about an entry of input 1, the indices.
Fault index_out_of_range(int64_t index, size_t axis, int64_t size);

/// Whether a BatchNormalization uses the statistics of its input.
bool is_training(const Node& batch_norm);

}  // namespace onnxrun
