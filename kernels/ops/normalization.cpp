#include <algorithm>
#include <cmath>

#include "graph/core/rounding.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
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

/// [images, pixels, channels], worked on in blocks of pixels that fit the first-level cache.
struct PixelBlocks {
  int64_t images;
  int64_t pixels;
  int64_t channels;

  int64_t rows() const { return std::clamp<int64_t>(4096 / channels, 16, 256); }
  int64_t per_image() const { return divide_up(pixels, rows()); }
  int64_t rows_in(int64_t block) const {
    return std::min(rows(), pixels - (block % per_image() * rows()));
  }

  /// Calls `body(block, offset)`.
  template <class Body>
  void for_each(const Body& body) const {
    parallel_for(images * per_image(), rows() * channels, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        body(block, ((block / per_image() * pixels) + (block % per_image() * rows())) * channels);
      }
    });
  }
};

/// Each is [images, channels].
struct Statistics {
  Operand mean;
  Operand variance;
};

Statistics add_statistics(Routine& routine, const Place& x, const PixelBlocks& blocks) {
  const int64_t channels = blocks.channels;
  const Place partial =
      routine.temporary(float32, {blocks.images * blocks.per_image(), 2, channels}).place;
  const Place sums = routine.temporary(DType::float64, {2, channels}).place;
  Statistics result{routine.temporary(float32, {blocks.images, channels}),
                    routine.temporary(float32, {blocks.images, channels})};
  routine.add("simd", [=](const Call& call) {
    const auto means_of = [&](int64_t block) {
      return call.at<float>(partial) + (2 * block * channels);
    };
    blocks.for_each([&](int64_t block, int64_t offset) {
      simd::column_moments(call.at<float>(x) + offset, blocks.rows_in(block), channels,
                           means_of(block), means_of(block) + channels);
    });
    // Blocks are merged about the first one's mean, so that a large mean cancels nothing.
    auto* shifts = call.at<double>(sums);
    double* squares = shifts + channels;
    for (int64_t image = 0; image < blocks.images; ++image) {
      const float* origin = means_of(image * blocks.per_image());
      std::fill_n(shifts, 2 * channels, 0);
      for (int64_t block = 0; block < blocks.per_image(); ++block) {
        const float* means = origin + (2 * block * channels);
        const auto rows = static_cast<double>(blocks.rows_in(block));
        for (int64_t c = 0; c < channels; ++c) {
          const double shift = double{means[c]} - origin[c];
          shifts[c] += rows * shift;
          squares[c] += means[channels + c] + (rows * shift * shift);
        }
      }
      const auto pixels = static_cast<double>(blocks.pixels);
      for (int64_t c = 0, i = image * channels; c < channels; ++c, ++i) {
        const double shift = shifts[c] / pixels;
        call.at<float>(result.mean.place)[i] = static_cast<float>(origin[c] + shift);
        call.at<float>(result.variance.place)[i] =
            static_cast<float>((squares[c] / pixels) - (shift * shift));
      }
    }
  });
  return result;
}

/// A normalisation's epilogue has no operands, so it can run on each block while that is cached.
Formula activations_of(const BindContext& node) {
  Formula functions;
  for (const PostOp& post_op : post_ops(node.node())) functions.push_back(post_op.function);
  return functions;
}

/// scale / sqrt(variance + epsilon)
Place add_factors(const BindContext& node, Routine& routine, const Operand& variance) {
  const Operand factors = routine.temporary(float32, variance.shape);
  add_formula(routine, {{Unary::Kind::affine, 1, epsilon_of(node)}, {Unary::Kind::sqrt}}, variance,
              factors);
  add_binary(routine, Binary::divide, routine.read_as(node.in(1), float32), factors, factors);
  return factors.place;
}

/// Normalises channels-last data.
void normalize_pixels(const BindContext& node, Routine& routine, const Place& x, const Place& y,
                      const PixelBlocks& blocks, const Statistics& statistics) {
  const Place shift = routine.read_as(node.in(2), float32).place;
  const Place factors = add_factors(node, routine, statistics.variance);
  routine.add("simd", [=, activations = activations_of(node)](const Call& call) {
    blocks.for_each([&](int64_t block, int64_t offset) {
      const int64_t image = block / blocks.per_image() * blocks.channels;
      const int64_t rows = blocks.rows_in(block);
      float* result = call.at<float>(y) + offset;
      simd::normalize_columns(
          call.at<float>(x) + offset, call.at<float>(statistics.mean.place) + image,
          call.at<float>(factors) + image, call.at<float>(shift), result, rows, blocks.channels);
      for (const Unary& function : activations)
        apply_unary(function, result, result, rows * blocks.channels);
    });
  });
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

/// Normalises row-major data in groups of channels.
void normalize_groups(const BindContext& node, Routine& routine, const Operand& x, int64_t groups,
                      const Operand& y) {
  const int64_t channels = x.shape[1];
  const int64_t members = channels / groups;
  const int64_t pixels = x.size(2);
  const auto parameter = [&](size_t i) {
    return routine
        .read_as(node.in(i).split(0, node.in(i).size() / groups).broadcast_to({groups, members}),
                 float32)
        .place;
  };
  add_rows(routine, x, y, members * pixels,
           [=, scale = parameter(1), shift = parameter(2), epsilon = epsilon_of(node),
            activations = activations_of(node)](const Call& call, int64_t row, const float* from,
                                                float* to) {
             const auto [mean, variance] = simd::moments(from, members * pixels);
             const int64_t first = row % groups * members;
             for (int64_t c = first; c < first + members; ++c, from += pixels, to += pixels) {
               const float factor = call.at<float>(scale)[c] / std::sqrt(variance + epsilon);
               simd::normalize_plane(from, mean, factor, call.at<float>(shift)[c], to, pixels);
               for (const Unary& function : activations) apply_unary(function, to, to, pixels);
             }
           });
}

void group_normalization(const BindContext& node, Routine& routine) {
  const int64_t groups = node.attributes().positive("num_groups");
  if (is_float64(node)) return plain_group_normalization(node, routine, groups);
  const Operand x = routine.read_as(node.in(0), float32);
  routine.write_as(node.out(), float32, {},
                   [&](const Operand& y) { normalize_groups(node, routine, x, groups, y); });
}

void instance_normalization(const BindContext& node, Routine& routine) {
  if (is_float64(node)) return plain_group_normalization(node, routine, node.in(1).size());
  const Layout layout = channel_layout(node.in(0));
  const Operand x = routine.read_as(node.in(0), float32, layout);
  routine.write_as(node.out(), float32, layout, [&](const Operand& y) {
    if (layout.empty()) return normalize_groups(node, routine, x, x.shape[1], y);
    const PixelBlocks blocks{x.shape[0], x.size(2), x.shape[1]};
    normalize_pixels(node, routine, x.place, y.place, blocks,
                     add_statistics(routine, x.place, blocks));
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
  const Operand x = routine.read_as(node.in(0), float32, layout);
  const Statistics statistics{routine.read_as(node.in(3), float32),
                              routine.read_as(node.in(4), float32)};
  routine.write_as(node.out(), float32, layout, [&](const Operand& y) {
    const int64_t pixels = x.size(2);
    if (!layout.empty() || pixels == 1)
      return normalize_pixels(node, routine, x.place, y.place, {1, x.size() / channels, channels},
                              statistics);
    const Place factors = add_factors(node, routine, statistics.variance);
    add_rows(
        routine, x, y, pixels,
        [=, shift = routine.read_as(node.in(2), float32).place, activations = activations_of(node)](
            const Call& call, int64_t row, const float* from, float* to) {
          const int64_t c = row % channels;
          simd::normalize_plane(from, call.at<float>(statistics.mean.place)[c],
                                call.at<float>(factors)[c], call.at<float>(shift)[c], to, pixels);
          for (const Unary& function : activations) apply_unary(function, to, to, pixels);
        });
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
    add_rows(routine, x, y, length,
             [=, epsilon = epsilon_of(node)](const Call& call, int64_t row, const float* from,
                                             float* to) {
               const auto [mean, variance] = simd::moments(from, length);
               const float factor = 1 / std::sqrt(variance + (centres ? 0 : mean * mean) + epsilon);
               simd::normalize(from, centres ? mean : 0, factor,
                               call.at<float>(scale.first) + (row * scale.second),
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
      {"GroupNormalization", group_normalization, LayoutPolicy::any_input, true},
      {"InstanceNormalization", instance_normalization, LayoutPolicy::follow, true},
      {"LayerNormalization", layer_normalization<true>, LayoutPolicy::any_input, true},
      {"LpNormalization", lp_normalization, LayoutPolicy::follow},
      {"LRN", local_response_normalization, LayoutPolicy::follow},
      {"MeanVarianceNormalization", mean_variance_normalization, LayoutPolicy::follow},
      {"RMSNormalization", layer_normalization<false>, LayoutPolicy::any_input, true},
  };
}

}  // namespace onnxrun
