#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/reduce.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using Kind = Unary::Kind;

/// Of input 0, or of `x` in its place.
Reduction reduction_of(const BindContext& node, Routine& routine,
                       const std::optional<Operand>& x = {}) {
  Operand y = node.out();
  for (size_t axis = 0; const bool is_reduced : reduced_axes(node)) {
    if (is_reduced && y.rank() < node.rank(0)) y = y.unsqueezed(axis);
    ++axis;
  }
  return {routine, x.value_or(node.in(0)), y};
}

template <Binary function>
void fold(const BindContext& node, Routine& routine) {
  reduction_of(node, routine).fold(function);
}

void mean(const BindContext& node, Routine& routine) {
  Reduction reduction = reduction_of(node, routine);
  reduction.finish([&](const Operand& y) { reduction.average(reduction.input(), y); });
}

/// after(sum(before(x)))
void sum_between(const BindContext& node, Routine& routine, std::optional<Kind> before,
                 std::optional<Kind> after) {
  Reduction reduction = reduction_of(node, routine);
  reduction.finish([&](const Operand& y) {
    const Operand terms = before ? reduction.like_input() : reduction.input();
    if (before) add_unary(routine, {*before}, reduction.input(), terms);
    reduction.fold(Binary::add, terms, y);
    if (after) add_unary(routine, {*after}, y, y);
  });
}

void l1(const BindContext& node, Routine& routine) { sum_between(node, routine, Kind::abs, {}); }
void l2(const BindContext& node, Routine& routine) {
  sum_between(node, routine, Kind::square, Kind::sqrt);
}
void log_sum(const BindContext& node, Routine& routine) {
  sum_between(node, routine, {}, Kind::log);
}
void sum_square(const BindContext& node, Routine& routine) {
  sum_between(node, routine, Kind::square, {});
}

void log_sum_exp(const BindContext& node, Routine& routine) {
  const bool is_real = is_floating(node.type(0));
  Reduction reduction = reduction_of(
      node, routine, is_real ? node.in(0) : routine.read_as(node.in(0), DType::float64));
  reduction.finish([&](const Operand& y) {
    // Shifting by the largest term keeps exp in range. The shift stays finite, as inf - inf is NaN.
    const Operand shift = reduction.like_result();
    const Operand terms = reduction.like_input();
    const double limit = y.type == DType::float32 ? std::numeric_limits<float>::max()
                                                  : std::numeric_limits<double>::max();
    reduction.fold(Binary::maximum, reduction.input(), shift);
    add_binary(routine, Binary::minimum, shift, routine.scalar(y.type, limit), shift);
    add_binary(routine, Binary::maximum, shift, routine.scalar(y.type, -limit), shift);
    add_binary(routine, Binary::subtract, reduction.input(), shift, terms);
    add_unary(routine, {Kind::exp}, terms, terms);
    reduction.fold(Binary::add, terms, y);
    add_unary(routine, {Kind::log}, y, y);
    add_binary(routine, Binary::add, y, shift, y);
  });
}

template <bool largest>
void arg_extreme(const BindContext& node, Routine& routine) {
  reduction_of(node, routine).find_extreme(largest, node.attributes().flag("select_last_index"));
}

template <Binary function>
void cumulative(const BindContext& node, Routine& routine) {
  add_cumulation(
      routine, function, node.in(0), normalize_axis(node.integer(1).number(), node.rank(0)),
      node.attributes().flag("exclusive"), node.attributes().flag("reverse"), node.out());
}

double log_add_exp(double a, double b) {
  // Two equal infinities have no difference.
  return std::max(a, b) + std::log1p(std::exp(a == b ? 0 : -std::abs(a - b)));
}

void log_cumulative(const BindContext& node, Routine& routine) {
  routine.write_as(node.out(), DType::float64, {}, [&](const Operand& y) {
    routine.copy(node.in(0), y);
    const Slabs slabs{y.size(0, node.axis()), y.shape[node.axis()], y.size(node.axis() + 1)};
    routine.add("loop", [=](const Call& call) {
      slabs.for_each_block(64, [&](int64_t source, int64_t /*target*/, int64_t columns) {
        for (int64_t i = 1; i < slabs.length; ++i) {
          double* row = call.at<double>(y.place) + source + (i * slabs.inner);
          std::transform(row, row + columns, row - slabs.inner, row, log_add_exp);
        }
      });
    });
  });
}

}  // namespace

std::vector<Kernel> reduction_kernels() {
  std::vector<Kernel> kernels = {
      {"ArgMax", arg_extreme<true>},
      {"ArgMin", arg_extreme<false>},
      {"CumProd", cumulative<Binary::multiply>},
      {"CumSum", cumulative<Binary::add>},
      {"GlobalAveragePool", mean},
      {"GlobalMaxPool", fold<Binary::maximum>},
      {"LogCumSumExp", log_cumulative},
      {"ReduceL1", l1},
      {"ReduceL2", l2},
      {"ReduceLogSum", log_sum},
      {"ReduceLogSumExp", log_sum_exp},
      {"ReduceMax", fold<Binary::maximum>},
      {"ReduceMean", mean},
      {"ReduceMin", fold<Binary::minimum>},
      {"ReduceProd", fold<Binary::multiply>},
      {"ReduceSum", fold<Binary::add>},
      {"ReduceSumSquare", sum_square},
  };
  for (Kernel& kernel : kernels) kernel.layouts = LayoutPolicy::follow;
  return kernels;
}

}  // namespace onnxrun
