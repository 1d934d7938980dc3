#include <algorithm>
#include <cmath>

#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/channel_norm.h"
#include "kernels/ops/families.h"
#include "kernels/ops/standardization.h"
#include "kernels/simd/simd.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using DType::float32;

float epsilon_of(const BindContext& node) { return node.attributes().real("epsilon"); }

/// Row-major data stays so; all else becomes channels-last.
Layout channel_layout(const Operand& x) {
  return x.has_layout({}) ? Layout{} : channels_last(x.rank());
}

/// Calls `body(call, row, from, to)` for each row of a dense matrix.
template <class Body>
void add_rows(Routine& routine, const Operand& x, const Operand& y, int64_t length, Body body) {
  routine.add("simd", [=, rows = y.size() / length, from = x.place,
                       to = y.place](const Call& call) {
    parallel_for(rows, 2 * length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        body(call, row, call.at<float>(from) + (row * length), call.at<float>(to) + (row * length));
      }
    });
  });
}

bool is_float64(const BindContext& node) { return node.type(0) == DType::float64; }

void channel_normalization(const BindContext& node, Routine& routine) {
  if (is_float64(node)) {
    const Attributes& given = node.attributes();
    return plain_group_normalization(
        node, routine, given.has("num_groups") ? given.positive("num_groups") : node.in(1).size());
  }
  const Layout layout = channel_layout(node.in(0));
  const Operand x = routine.read_as(node.in(0), float32, layout);
  routine.write_as(node.out(), float32, layout, [&](const Operand& y) {
    add_channel_norm(node, routine, x, layout, ChannelNorm::of(node, routine, x, 1), y.place);
  });
}

void batch_normalization(const BindContext& node, Routine& routine) {
  const BatchNormParameters parameters = batch_norm_parameters(node.node());
  if (is_float64(node) || parameters.is_training || parameters.is_per_activation) {
    plain_batch_normalization(node, routine);
    return add_epilogue(routine, node, node.out());
  }
  const int64_t channels = node.in(1).size();
  const Layout layout = channel_layout(node.in(0));
  Operand x = routine.read_as(node.in(0), float32, layout);
  // All images have the same moments, so channels-last ones count as one.
  if (x.has_layout(channels_last(x.rank())))
    x = Operand::dense(float32, {1, channels, x.size() / channels}, channels_last(3), x.place);
  const Operand moments = routine.temporary(float32, {2, x.shape[0], channels});
  for (const int64_t i : {0, 1}) routine.copy(node.in(3 + i), moments.sliced(0, i, 1));
  routine.write_as(node.out(), float32, layout, [&](const Operand& y) {
    add_channel_norm(node, routine, x, layout,
                     {moments.place, node.in(1), node.in(2), channels, parameters.epsilon,
                      post_ops(node.node())},
                     y.place);
  });
}

/// Unless it centres, it divides by the root of the mean square.
template <bool centres>
void layer_normalization(const BindContext& node, Routine& routine) {
  if (is_float64(node)) return plain_layer_normalization(node, routine, centres);
  const size_t axis = node.axis();
  const Operand x = routine.read_as(node.in(0), float32);
  const int64_t length = x.size(axis);
  if (length == 0) throw Fault("has nothing to take a mean of");
  const Shape row_shape(x.shape.begin() + static_cast<ptrdiff_t>(axis), x.shape.end());
  // A scale or a shift is one row, or as many as the data has.
  const auto parameter = [&](const Operand& given) {
    const bool per_row =
        given.rank() > row_shape.size() && given.size(0, given.rank() - row_shape.size()) > 1;
    return std::pair(
        routine.read_as(given.broadcast_to(per_row ? x.shape : row_shape), float32).place,
        per_row ? length : 0);
  };
  const auto scale = parameter(node.in(1));
  const auto shift = parameter(node.in_or(2, routine, float32, 0));
  const bool keeps_statistics = node.node().outputs.size() > 1;
  const int64_t rows = x.size(0, axis);
  const Operand statistics = routine.temporary(float32, {2, keeps_statistics ? rows : 0});

  routine.write_as(node.out(), float32, {}, [&](const Operand& y) {
    add_rows(
        routine, x, y, length,
        [=, epsilon = epsilon_of(node)](const Call& call, int64_t row, const float* from,
                                        float* to) {
          const auto [mean, variance] = centres ? simd::moments(from, length)
                                                : simd::Moments{0, simd::mean_square(from, length)};
          const float factor = 1 / std::sqrt(variance + epsilon);
          simd::normalize(from, mean, factor, call.at<float>(scale.first) + (row * scale.second),
                          call.at<float>(shift.first) + (row * shift.second), to, length);
          if (!keeps_statistics) return;
          call.at<float>(statistics.place)[row] = mean;
          call.at<float>(statistics.place)[rows + row] = factor;
        });
  });
  for (const size_t i : {1, 2}) {
    if (node.has_output(i))
      routine.copy(statistics.sliced(0, i == 1 ? 0 : 1, 1).reshaped(node.out(i).shape),
                   node.out(i));
  }
}

}  // namespace

std::vector<Kernel> normalization_kernels() {
  return {
      {"BatchNormalization", batch_normalization, LayoutPolicy::follow},
      {"GroupNormalization", channel_normalization, LayoutPolicy::follow, true},
      {"InstanceNormalization", channel_normalization, LayoutPolicy::follow, true},
      {"LayerNormalization", layer_normalization<true>, LayoutPolicy::any_input, true},
      {"LpNormalization", lp_normalization, LayoutPolicy::follow},
      {"LRN", local_response_normalization, LayoutPolicy::follow},
      {"MeanVarianceNormalization", mean_variance_normalization, LayoutPolicy::follow},
      {"RMSNormalization", layer_normalization<false>, LayoutPolicy::any_input, true},
      {"onnxrun.ChannelNorm", channel_normalization, LayoutPolicy::follow, true},
  };
}

}  // namespace onnxrun
