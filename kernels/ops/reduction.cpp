#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/rounding.h"
#include "graph/types.h"
#include "kernels/arithmetic.h"
#include "kernels/map.h"
#include "kernels/ops/families.h"
#include "kernels/simd/simd.h"
#include "kernels/threads.h"
#include "shape/geometry.h"

namespace onnxrun {
namespace {

using Kind = Unary::Kind;

/// A dense tensor seen as [outer, length, inner], of which the middle is reduced.
struct Slabs {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  /// Calls `body(source, target, columns)` with offsets into the input and the result.
  template <class Body>
  void for_each_block(const Body& body) const {
    constexpr int64_t width = 64;
    const int64_t blocks = divide_up(inner, width);
    parallel_for(outer * blocks, length * std::min(inner, width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % blocks * width;
        body((i / blocks * length * inner) + column, (i / blocks * inner) + column,
             std::min(width, inner - column));
      }
    });
  }
};

template <class T>
T combine(Binary function, T a, T b) {
  if (function == Binary::minimum) return a < b || std::isnan(a) ? a : b;
  if (function == Binary::maximum) return a > b || std::isnan(a) ? a : b;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(function == Binary::add ? Wrapping(a) + Wrapping(b)
                                                : Wrapping(a) * Wrapping(b));
}

/// What reducing nothing gives.
Tensor identity_of(Binary function, DType type) {
  Tensor identity(type, {});
  if (function == Binary::multiply) write_element(type, identity.mutable_data(), 0, 1);
  if (function != Binary::minimum && function != Binary::maximum) return identity;
  const bool highest = function == Binary::minimum;
  visit(type, [&]<class T>(T) {
    T& value = *static_cast<T*>(identity.mutable_data());
    if constexpr (std::is_integral_v<T>) {
      value = highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    } else {
      value = convert<T>(highest ? INFINITY : -INFINITY);
    }
  });
  return identity;
}

class Reduction {
 public:
  Reduction(const Site& site, Routine& routine)
      : routine_(routine), x_(site.in(0)), y_(site.out()), type_(compute_type(x_.type)) {
    const std::vector<bool> reduced = reduced_axes(site);
    for (size_t axis = 0; axis < reduced.size(); ++axis) {
      if (reduced[axis] && y_.rank() < x_.rank()) y_ = y_.unsqueezed(axis);
    }
    // If the reduced axes are not side by side in memory, a copy puts them innermost.
    layout_ = x_.layout();
    if (!measure(reduced)) {
      std::ranges::stable_partition(layout_, [&](size_t axis) { return !reduced[axis]; });
      measure(reduced);
    }
  }

  const Operand& input() const { return x_; }
  int64_t length() const { return slabs_.length; }

  /// Has `produce` fill the result in the type of the computation.
  void finish(const std::function<void(const Operand&)>& produce) {
    routine_.write_as(y_, type_, layout_, produce);
  }

  Operand like_input() { return routine_.temporary(type_, x_.shape, layout_); }
  Operand like_result() { return routine_.temporary(type_, y_.shape, layout_); }

  void fold(Binary function, const Operand& from, const Operand& to) {
    if (slabs_.length == 0)
      return routine_.copy(routine_.constant(identity_of(function, x_.type)), to);
    const Place x = routine_.read_as(from, type_, layout_).place;
    if (type_ == DType::float32 && function != Binary::multiply)
      return fold_vectors(function, x, to.place);
    visit_compute_type(type_, [&]<class T>(T) {
      routine_.add("loop", [=, slabs = slabs_, y = to.place](const Call& call) {
        slabs.for_each_block([&](int64_t source, int64_t target, int64_t columns) {
          const T* row = call.at<T>(x) + source;
          T* result = call.at<T>(y) + target;
          std::copy_n(row, columns, result);
          for (int64_t r = 1; r < slabs.length; ++r) {
            row += slabs.inner;
            for (int64_t c = 0; c < columns; ++c) result[c] = combine(function, result[c], row[c]);
          }
        });
      });
    });
  }

  /// As in NumPy, a NaN beats every number.
  void find_extreme(bool largest, bool last) {
    const Place x = routine_.read_as(x_, type_, layout_).place;
    routine_.write_as(y_, DType::int64, layout_, [&](const Operand& y) {
      visit_compute_type(type_, [&]<class T>(T) {
        routine_.add("loop", [=, slabs = slabs_](const Call& call) {
          slabs.for_each_block([&](int64_t source, int64_t target, int64_t columns) {
            for (int64_t c = 0; c < columns; ++c) {
              call.at<int64_t>(y.place)[target + c] =
                  position_of_extreme(call.at<T>(x) + source + c, slabs, largest, last);
            }
          });
        });
      });
    });
  }

 private:
  bool measure(const std::vector<bool>& reduced) {
    slabs_ = {};
    for (const size_t axis : layout_) {
      const int64_t size = x_.shape[axis];
      if (reduced[axis] && size != 1 && slabs_.inner != 1) return false;
      int64_t& kept = slabs_.length == 1 ? slabs_.outer : slabs_.inner;
      (reduced[axis] ? slabs_.length : kept) *= size;
    }
    return true;
  }

  /// Each thread takes the rows that it has most likely just written. Reading another core's cache
  /// is slow, and so is the next write to those lines.
  void fold_shares_of_rows(Binary function, const Place& x, const Place& y, int64_t shares) {
    const Place partial =
        routine_.temporary(DType::float32, {slabs_.outer, shares, slabs_.inner}).place;
    routine_.add("simd", [=, slabs = slabs_](const Call& call) {
      const auto [outer, length, inner] = slabs;
      parallel_tasks(outer * shares, thread_count(), [&](int64_t task, Worker) {
        const int64_t first = task * length / shares;
        simd::fold_columns(function, call.at<float>(x) + (first * inner),
                           ((task + 1) * length / shares) - first, inner,
                           call.at<float>(partial) + (task * inner), inner);
      });
      for (int64_t i = 0; i < outer; ++i) {
        simd::fold_columns(function, call.at<float>(partial) + (i * shares * inner), shares, inner,
                           call.at<float>(y) + (i * inner), inner);
      }
    });
  }

  void fold_vectors(Binary function, const Place& x, const Place& y) {
    const int64_t shares =
        std::min({thread_count() / std::gcd<int64_t>(thread_count(), slabs_.outer),
                  slabs_.length / 8, slabs_.length * slabs_.inner / elements_per_thread});
    if (slabs_.inner > 1 && shares > 1) return fold_shares_of_rows(function, x, y, shares);
    routine_.add("simd", [=, slabs = slabs_](const Call& call) {
      slabs.for_each_block([&](int64_t source, int64_t target, int64_t columns) {
        const float* from = call.at<float>(x) + source;
        float* to = call.at<float>(y) + target;
        if (slabs.inner == 1) {
          *to = simd::fold(function, from, slabs.length);
        } else {
          simd::fold_columns(function, from, slabs.length, slabs.inner, to, columns);
        }
      });
    });
  }

  template <class T>
  static int64_t position_of_extreme(const T* column, const Slabs& slabs, bool largest, bool last) {
    int64_t best = last ? slabs.length - 1 : 0;
    for (int64_t step = 1; step < slabs.length && !std::isnan(column[best * slabs.inner]); ++step) {
      const int64_t r = last ? slabs.length - 1 - step : step;
      const T champion = column[best * slabs.inner];
      const T value = column[r * slabs.inner];
      if ((largest ? value > champion : value < champion) || std::isnan(value)) best = r;
    }
    return best;
  }

  Routine& routine_;
  Operand x_;
  Operand y_;  ///< With the reduced axes kept.
  DType type_;
  Layout layout_;
  Slabs slabs_;
};

template <Binary function>
void fold(const Site& site, Routine& routine) {
  Reduction reduction(site, routine);
  reduction.finish([&](const Operand& y) { reduction.fold(function, reduction.input(), y); });
}

void mean(const Site& site, Routine& routine) {
  Reduction reduction(site, routine);
  reduction.finish([&](const Operand& y) {
    reduction.fold(Binary::add, reduction.input(), y);
    if (reduction.length() == 0 && is_integer(y.type)) return;
    add_binary(routine, Binary::divide, y,
               routine.scalar(y.type, static_cast<double>(reduction.length())), y);
  });
}

/// after(sum(before(x)))
void sum_between(const Site& site, Routine& routine, std::optional<Kind> before,
                 std::optional<Kind> after) {
  Reduction reduction(site, routine);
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
  if (!is_floating(site.type(0))) site.require_float32();
  Reduction reduction(site, routine);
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
  Reduction(site, routine).find_extreme(largest, site.attributes().flag("select_last_index"));
}

void cum_sum(const Site& site, Routine& routine) {
  const size_t axis = site.normalize_axis(site.integer(1).number(), site.rank(0));
  const Operand x = routine.read_as(site.in(0), compute_type(site.type(0)));
  const Slabs slabs{x.size(0, axis), x.shape[axis], x.size(axis + 1)};
  const bool exclusive = site.attributes().flag("exclusive");
  const int64_t step = site.attributes().flag("reverse") ? -slabs.inner : slabs.inner;
  routine.write_as(site.out(), x.type, {}, [&](const Operand& y) {
    visit_compute_type(x.type, [&]<class T>(T) {
      routine.add("loop", [=](const Call& call) {
        slabs.for_each_block([&](int64_t source, int64_t /*target*/, int64_t columns) {
          const int64_t first = source + (step < 0 ? (slabs.length - 1) * slabs.inner : 0);
          const T* from = call.at<T>(x.place);
          T* to = call.at<T>(y.place);
          for (int64_t i = first; i < first + columns; ++i) to[i] = exclusive ? 0 : from[i];
          for (int64_t row = first + step; row != first + (slabs.length * step); row += step) {
            for (int64_t i = row; i < row + columns; ++i) {
              to[i] = combine(Binary::add, to[i - step], from[exclusive ? i - step : i]);
            }
          }
        });
      });
    });
  });
}

}  // namespace

std::vector<Kernel> reduction_kernels() {
  std::vector<Kernel> kernels = {
      {"ArgMax", arg_extreme<true>},
      {"ArgMin", arg_extreme<false>},
      {"CumSum", cum_sum},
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
