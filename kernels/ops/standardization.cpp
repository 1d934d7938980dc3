#include "kernels/ops/standardization.h"

#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/reduce.h"
#include "kernels/native/unfold.h"

namespace onnxrun {
namespace {

using Kind = Unary::Kind;

struct Moments {
  Operand mean;
  Operand variance;
};

Operand like(Routine& routine, const Operand& x) {
  return routine.temporary(compute_type(x.type), x.shape, x.layout());
}

/// Over the axes on which `shape` has a 1. Unless it centres, it takes the mean for 0.
Moments add_moments(Routine& routine, const Operand& x, const Shape& shape, bool centres = true) {
  Reduction reduction(routine, x, {.shape = shape});
  const Moments moments{centres ? reduction.like_result() : routine.scalar(x.type, 0),
                        reduction.like_result()};
  if (centres) reduction.average(x, moments.mean);
  const Operand squares = reduction.like_input();
  add_binary(routine, Binary::subtract, x, moments.mean, squares);
  add_unary(routine, {Kind::square}, squares, squares);
  reduction.average(squares, moments.variance);
  return moments;
}

/// Returns the inverse of the deviation.
Operand add_normalization(const BindContext& node, Routine& routine, const Operand& x,
                          const Moments& moments, const Operand& scale, const Operand& shift,
                          const Operand& y) {
  const Operand result = like(routine, x);
  const Operand inverse = routine.temporary(result.type, moments.variance.shape);
  // A given variance may have a narrower type than the data.
  routine.copy(moments.variance, inverse);
  add_unary(routine, {Kind::affine, 1, node.attributes().real("epsilon")}, inverse, inverse);
  add_unary(routine, {Kind::sqrt}, inverse, inverse);
  add_unary(routine, {Kind::reciprocal}, inverse, inverse);
  add_binary(routine, Binary::subtract, x, moments.mean, result);
  add_binary(routine, Binary::multiply, result, inverse, result);
  add_binary(routine, Binary::multiply, result, scale, result);
  add_binary(routine, Binary::add, result, shift, y);
  return inverse;
}

Shape with_ones(Shape shape, size_t first, size_t last) {
  for (size_t axis = first; axis < std::min(last, shape.size()); ++axis) shape[axis] = 1;
  return shape;
}

}  // namespace

void plain_batch_normalization(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  const auto aligned = [&](const Operand& parameter) {
    return per_channel(parameter, x.rank()).with_rank(x.rank());
  };
  const Moments running{aligned(node.in(3)), aligned(node.in(4))};
  const bool trains = batch_norm_parameters(node.node()).is_training;
  if (trains && x.size() == 0)
    throw Fault("is in training mode, and an empty input has no statistics");
  const Moments moments = trains ? add_moments(routine, x, running.mean.shape) : running;
  add_normalization(node, routine, x, moments, aligned(node.in(1)), aligned(node.in(2)),
                    node.out());

  const double momentum = node.attributes().real("momentum");
  for (const size_t i : {1, 2}) {
    if (!node.has_output(i)) continue;
    const Operand& current = i == 1 ? moments.mean : moments.variance;
    const Operand kept = like(routine, current);
    add_scaling(routine, current, 1 - momentum, current);
    routine.copy(i == 1 ? running.mean : running.variance, kept);
    add_scaling(routine, kept, momentum, kept);
    add_binary(routine, Binary::add, kept, current, aligned(node.out(i)));
  }
}

void plain_group_normalization(const BindContext& node, Routine& routine, int64_t groups) {
  const int64_t members = node.in(0).shape[1] / groups;
  const Operand x = node.in(0).split(1, members);
  const auto parameter = [&](size_t i) {
    return per_channel(node.in(i).split(0, node.in(i).size() / groups), x.rank());
  };
  add_normalization(node, routine, x, add_moments(routine, x, with_ones(x.shape, 2, x.rank())),
                    parameter(1), parameter(2), node.out().split(1, members));
}

void plain_layer_normalization(const BindContext& node, Routine& routine, bool centres) {
  const Operand& x = node.in(0);
  const Moments moments =
      add_moments(routine, x, with_ones(x.shape, node.axis(), x.rank()), centres);
  const Operand inverse = add_normalization(node, routine, x, moments, node.in(1),
                                            node.in_or(2, routine, x.type, 0), node.out());
  if (node.has_output(1)) routine.copy(moments.mean, node.out(1));
  if (node.has_output(2)) routine.copy(inverse, node.out(2));
}

void local_response_normalization(const BindContext& node, Routine& routine) {
  const Attributes& given = node.attributes();
  const Operand& x = node.in(0);
  const int64_t size = given.positive("size");
  const int64_t channels = x.shape[1];
  const Operand squares = like(routine, x);
  const Operand sums = like(routine, x);
  add_unary(routine, {Kind::square}, x, squares);
  routine.copy(squares, sums);
  for (int64_t offset = std::max((1 - size) / 2, 1 - channels);
       offset <= std::min(size / 2, channels - 1); ++offset) {
    if (offset == 0) continue;
    const int64_t count = channels - std::abs(offset);
    const Operand near = sums.sliced(1, std::max<int64_t>(-offset, 0), count);
    add_binary(routine, Binary::add, near, squares.sliced(1, std::max<int64_t>(offset, 0), count),
               near);
  }
  const float alpha = given.real("alpha");
  const float beta = given.real("beta");
  const float bias = given.real("bias");
  add_scaling(routine, sums, alpha / static_cast<double>(size), sums);
  add_unary(routine, {Kind::affine, 1, bias}, sums, sums);
  if (bias > 0 && alpha >= 0) {
    // The power of a positive number, in steps that have vector forms.
    add_unary(routine, {Kind::log}, sums, sums);
    add_unary(routine, {Kind::affine, -beta}, sums, sums);
    add_unary(routine, {Kind::exp}, sums, sums);
  } else {
    add_binary(routine, Binary::power, sums, routine.scalar(sums.type, -beta), sums);
  }
  add_binary(routine, Binary::multiply, x, sums, node.out());
}

void lp_normalization(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  const bool is_euclidean = node.attributes().integer("p") == 2;
  const Operand terms = like(routine, x);
  const Operand norms =
      routine.temporary(terms.type, with_ones(x.shape, node.axis(), node.axis() + 1));
  add_unary(routine, {is_euclidean ? Kind::square : Kind::abs}, x, terms);
  add_reduction(routine, Binary::add, terms, norms);
  if (is_euclidean) add_unary(routine, {Kind::sqrt}, norms, norms);
  visit_real_type(x.type, [&]<class T>(T) {
    add_map(routine, "loop", {{x, terms.type}, {norms, terms.type}}, {node.out(), terms.type},
            [](const void* const* inputs, void* output, int64_t count) {
              const auto* values = static_cast<const T*>(inputs[0]);
              std::transform(values, values + count, static_cast<const T*>(inputs[1]),
                             static_cast<T*>(output),
                             [](T value, T norm) { return norm == 0 ? 0 : value / norm; });
            });
  });
}

void mean_variance_normalization(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  Shape shape = x.shape;
  const Layout axes = node.axes(SIZE_MAX, x.rank()).value_or(Layout{0, 2, 3});
  for (const size_t axis : spelled_out(axes, x.rank())) shape[axis] = 1;
  const auto [mean, spread] = add_moments(routine, x, shape);
  add_unary(routine, {Kind::sqrt}, spread, spread);
  add_unary(routine, {Kind::affine, 1, node.attributes().real("epsilon")}, spread, spread);
  const Operand centred = like(routine, x);
  add_binary(routine, Binary::subtract, x, mean, centred);
  add_binary(routine, Binary::divide, centred, spread, node.out());
}

}  // namespace onnxrun
