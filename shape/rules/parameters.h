// The parameters of operators, as typed structs. Rules work them out from attributes and symbolic
// sizes. Rewrites and kernels ask the same functions, and so cannot read a node differently.
#pragma once

#include <vector>

#include "shape/facts/node_view.h"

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

Window conv_window(const NodeView& node, size_t weights = 1);
Window conv_transpose_window(const NodeView& node);
Window pool_window(const NodeView& node);
Window unpool_window(const NodeView& node);
/// How the blocks slide over the image that a Col2Im makes.
Window col2im_window(const NodeView& node);

struct Convolution {
  Window window;
  int64_t groups;
  /// Of all groups together.
  Dim in_channels;
  Dim out_channels;
};

/// `weights` is the input that has them.
Convolution conv_parameters(const NodeView& node, size_t weights = 1);
Convolution conv_transpose_parameters(const NodeView& node, size_t weights = 1);

/// alpha * A B + beta * C
struct GemmParameters {
  bool transposes_a;
  bool transposes_b;
  float alpha;
  float beta;
};

GemmParameters gemm_parameters(const Attributes& given);

struct SliceAxis {
  Dim start;
  Dim count;
  int64_t step = 1;
};

/// `first` and `last` are a start and an end as the node has them. The step is not 0.
SliceAxis slice_axis(const Dim& size, const Dim& first, const Dim& last, int64_t step);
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

struct Transform {
  size_t axis;  ///< Of the result.
  Dim length;
  bool is_inverse = false;
  bool is_onesided = false;
};

Transform dft_transform(const NodeView& node);
Transform stft_transform(const NodeView& node);

/// An Einsum's equation, with a number for each letter and for each axis under the ellipsis.
struct Equation {
  std::vector<std::vector<size_t>> inputs;
  std::vector<size_t> output;
  Dims sizes;  ///< By label.
};

Equation einsum_equation(const NodeView& node);

/// The sizes of an attention, whether its heads have an axis of their own or not.
struct Heads {
  Dim batch;
  Dim query_heads;
  Dim key_heads;
  Dim queries;
  Dim keys;  ///< Without those of the past.
  Dim key_size;
  Dim value_size;
};

/// Of inputs 0 to 2.
Heads attention_heads(const NodeView& node);
/// Of a MultiHeadAttention and of a GroupQueryAttention, whose inputs 0 to 2 may be packed.
Heads multi_heads(const NodeView& node);
Heads query_groups(const NodeView& node);

/// The sizes of a LinearAttention. Each count of heads divides those that are larger.
struct RecurrentHeads {
  Dim queries;
  Dim keys;
  Dim states;
  Dim key_size;
  Dim value_size;

  Dim outputs() const { return max(queries, states); }
};

RecurrentHeads recurrent_heads(const NodeView& node);

struct Rotation {
  Dim heads;
  Dim head_size;
  Dim rotated;  ///< How many of a head's elements turn.
};

Rotation rotary_sizes(const NodeView& node);
/// Of com.microsoft's RotaryEmbedding, which may take them from its caches.
Rotation contrib_rotary_sizes(const NodeView& node);

/// Of a FusedMatMul's input `i`: the order of axes in which it is multiplied.
std::vector<size_t> fused_matmul_order(const NodeView& node, size_t i);

/// Which elements of input 0 share a scale.
struct Granularity {
  std::optional<size_t> axis;  ///< Absent if all do.
  int64_t block = 0;           ///< 0 if there is one scale for each position along the axis.
};

/// Of a QuantizeLinear or a DequantizeLinear.
Granularity granularity(const NodeView& node);

/// The weights of a MatMulNBits. Each column is cut into blocks, of which the last may be short.
struct BlockMatrix {
  int64_t depth;
  int64_t columns;
  int64_t block_size;
  int64_t blocks;
  int bits;

  /// Of one column.
  int64_t zero_point_bytes() const { return ((blocks * bits) + 7) / 8; }
};

BlockMatrix block_matrix(const NodeView& node);

/// The data of a GatherBlockQuantized.
struct BlockTable {
  /// In elements, of which a uint8 may hold several.
  Dims shape;
  size_t gather_axis;
  size_t block_axis;
  int64_t block_size;
  int bits;
};

BlockTable block_table(const NodeView& node);

/// How Pack and Unpack lay codes out: each group of them is one number of so many bits.
struct CodeGroups {
  int64_t radix;
  int64_t size;
  int64_t bits;
};

CodeGroups code_groups(const NodeView& node);

struct ScanAxis {
  int64_t axis;  ///< It may count from the back.
  bool is_reversed;
};

/// How a Scan's inputs and outputs divide into states and tensors that are scanned.
struct Scanning {
  /// Opset 8 has a batch axis in front of them all, and the lengths as its first input.
  bool is_batched;
  size_t first_state;
  size_t states;
  std::vector<ScanAxis> inputs;
  std::vector<ScanAxis> outputs;
};

Scanning scanning(const Node& node);

/// The leading axes that a GatherND's data and indices share. A ScatterND has none.
int64_t batch_dims(const NodeView& node);

/// The complaint about an entry of input 1, the indices.
Fault index_out_of_range(int64_t index, size_t axis, int64_t size);

struct BatchNormParameters {
  float epsilon;
  /// It uses the statistics of its input.
  bool is_training;
  /// It has parameters for each element of a sample, as old opsets allow.
  bool is_per_activation;
};

BatchNormParameters batch_norm_parameters(const Node& node);

}  // namespace onnxrun
