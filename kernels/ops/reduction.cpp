#include <algorithm>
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
Reduction reduction_of(const Site& site, Routine& routine, const std::optional<Operand>& x = {}) {
  Operand y = site.out();
  for (size_t axis = 0; const bool is_reduced : reduced_axes(site)) {
    if (is_reduced && y.rank() < site.rank(0)) y = y.unsqueezed(axis);
    ++axis;
  }
  return {routine, x.value_or(site.in(0)), y};
}

template <Binary function>
void fold(const Site& site, Routine& routine) {
  Reduction reduction = reduction_of(site, routine);
  reduction.finish([&](const Operand& y) { reduction.fold(function, reduction.input(), y); });
}

void mean(const Site& site, Routine& routine) {
  Reduction reduction = reduction_of(site, routine);
  reduction.finish([&](const Operand& y) { reduction.average(reduction.input(), y); });
}

/// after(sum(before(x)))
void sum_between(const Site& site, Routine& routine, std::optional<Kind> before,
                 std::optional<Kind> after) {
  Reduction reduction = reduction_of(site, routine);
  reduction.finish([&](const Operand& y) {
    const Operand terms = before ? reduction.like_input() : reduction.input();
    if (before) add_unary(routine, {*before}, reduction.input(), terms);
    reduction.fold(Binary::add, terms, y);
    if (after) add_unary(routine, {*after}, y, y);
  });
}

void l1(const Site& site, Routine& routine) { sum_between(site, routine, Kind::abs, {}); }
void l2(const Site& site, Routine& routine) {
  sum_between(site, routine, Kind::square, Kind::sqrt);
}
void log_sum(const Site& site, Routine& routine) { sum_between(site, routine, {}, Kind::log); }
void sum_square(const Site& site, Routine& routine) {
  sum_between(site, routine, Kind::square, {});
}

void log_sum_exp(const Site& site, Routine& routine) {
  const bool is_real = is_floating(site.type(0));
  Reduction reduction = reduction_of(
      site, routine, is_real ? site.in(0) : routine.read_as(site.in(0), DType::float64));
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
void arg_extreme(const Site& site, Routine& routine) {
  reduction_of(site, routine).find_extreme(largest, site.attributes().flag("select_last_index"));
}

template <Binary function>
void cumulative(const Site& site, Routine& routine) {
  add_cumulation(
      routine, function, site.in(0), normalize_axis(site.integer(1).number(), site.rank(0)),
      site.attributes().flag("exclusive"), site.attributes().flag("reverse"), site.out());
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
  for (Kernel& kernel : kernels) kernel.layouts = Layouts::follow;
  return kernels;
}

}  // namespace onnxrun
