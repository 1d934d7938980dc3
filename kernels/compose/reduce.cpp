#include "kernels/compose/reduce.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/simd/folds.h"

namespace onnxrun {
namespace {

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

/// Int32 has twice the lanes of int64, and compares and wraps alike for the types that it holds.
DType narrowest_compute_type(DType type) {
  const bool fits = type == DType::int32 || (!is_floating(type) && size_of(type) < sizeof(int32_t));
  return fits ? DType::int32 : compute_type(type);
}

/// Calls `body(lines, target)` on all threads, with the offset of the lines' results.
template <class Body>
void for_each_lines(const Call& call, const Slabs& slabs, const Operand& x, const Body& body) {
  const auto at = [&](int64_t offset) { return call.at(x.place) + (offset * size_of(x.type)); };
  const int64_t length = slabs.length;
  if (slabs.inner == 1) {
    return parallel_for(slabs.outer, length, [&](int64_t begin, int64_t end) {
      body({x.type, at(begin * length), end - begin, length, length, 1}, begin);
    });
  }
  constexpr int64_t least_width = 64;
  constexpr int64_t cached = 4096;
  const int64_t width = std::max<int64_t>(cached / length / least_width, 1) * least_width;
  slabs.for_each_block(width, [&](int64_t source, int64_t target, int64_t columns) {
    body({x.type, at(source), columns, 1, length, slabs.inner}, target);
  });
}

template <Binary function, class T>
T combine(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(function == Binary::add ? Wrapping(a) + Wrapping(b)
                                                : Wrapping(a) * Wrapping(b));
}

/// `x` and `y` point to the first of `length` rows, which lie `step` apart.
template <Binary function, class T>
void cumulate(const T* x, T* y, int64_t length, int64_t step, int64_t columns, bool exclusive) {
  for (int64_t c = 0; c < columns; ++c)
    y[c] = exclusive ? T{function == Binary::add ? 0 : 1} : x[c];
  const int64_t lag = exclusive ? step : 0;
  if (columns == 1) {
    T total = *y;  // In a register, since each step waits for the one before.
    for (int64_t row = step; row != length * step; row += step)
      y[row] = total = combine<function>(total, x[row - lag]);
    return;
  }
  for (int64_t row = step; row != length * step; row += step) {
    for (int64_t i = row; i < row + columns; ++i) y[i] = combine<function>(y[i - step], x[i - lag]);
  }
}

}  // namespace

Reduction::Reduction(Routine& routine, Operand x, Operand y)
    : routine_(routine),
      x_(std::move(x)),
      y_(std::move(y)),
      type_(compute_type(x_.type)),
      layout_(x_.layout()) {
  // If the reduced axes are not side by side in memory, a copy puts them innermost.
  if (measure()) return;
  std::ranges::stable_partition(layout_, [&](size_t axis) { return !is_reduced(axis); });
  measure();
}

void Reduction::fold(Binary function) {
  // A result of a wider type needs the sums that do not wrap.
  const DType type = x_.type == y_.type ? narrowest_compute_type(x_.type) : type_;
  routine_.write_as(y_, type, layout_, [&](const Operand& y) { fold(function, x_, y); });
}

void Reduction::fold(Binary function, const Operand& from, const Operand& to) {
  if (slabs_.length == 0)
    return routine_.copy(routine_.constant(identity_of(function, x_.type)), to);
  if (function != Binary::multiply && !from.has_layout(layout_) &&
      try_two_steps(function, from, to))
    return;
  const Operand x = routine_.read_as(from, to.type, layout_);
  const int64_t shares =
      std::min({thread_count() / std::gcd<int64_t>(thread_count(), slabs_.outer), slabs_.length / 8,
                slabs_.length * slabs_.inner / elements_per_thread});
  if (slabs_.inner > 1 && shares > 1 && function != Binary::multiply)
    return fold_shares_of_rows(function, x, to.place, shares);
  routine_.add("simd", [=, slabs = slabs_, y = to.place](const Call& call) {
    for_each_lines(call, slabs, x, [&](const simd::Lines& lines, int64_t target) {
      simd::fold_lines(function, lines, call.at(y) + (target * size_of(x.type)));
    });
  });
}

void Reduction::average(const Operand& from, const Operand& to) {
  fold(Binary::add, from, to);
  if (length() == 0 && is_integer(type_)) return;
  add_binary(routine_, Binary::divide, to, routine_.scalar(type_, static_cast<double>(length())),
             to);
}

void Reduction::find_extreme(bool largest, bool last) {
  DType type = narrowest_compute_type(x_.type);
  // Positions are counted in lanes as wide as the elements.
  if (length() > INT32_MAX) type = is_floating(type) ? DType::float64 : type_;
  const Operand x = routine_.read_as(x_, type, layout_);
  routine_.write_as(y_, DType::int64, layout_, [&](const Operand& y) {
    routine_.add("simd", [=, slabs = slabs_](const Call& call) {
      for_each_lines(call, slabs, x, [&](const simd::Lines& lines, int64_t target) {
        simd::find_extremes(largest, last, lines, call.at<int64_t>(y.place) + target);
      });
    });
  });
}

bool Reduction::measure() {
  slabs_ = {};
  for (const size_t axis : layout_) {
    const int64_t size = x_.shape[axis];
    if (is_reduced(axis) && slabs_.inner != 1) return false;
    int64_t& kept = slabs_.length == 1 ? slabs_.outer : slabs_.inner;
    (is_reduced(axis) ? slabs_.length : kept) *= size;
  }
  return true;
}

/// Folds the innermost of the reduced axes first, so that only a small tensor has to be reordered.
bool Reduction::try_two_steps(Binary function, const Operand& from, const Operand& to) {
  constexpr int64_t least_gain = 4;
  const Layout order = from.layout();
  Shape shape = from.shape;
  for (auto axis = order.rbegin(); axis != order.rend() && to.shape[*axis] == 1; ++axis)
    shape[*axis] = 1;
  if (from.size() == 0 || shape == to.shape || least_gain * element_count(shape) > from.size())
    return false;
  const Operand partial = routine_.temporary(to.type, shape, order);
  add_reduction(routine_, function, from, partial);
  add_reduction(routine_, function, partial, to);
  return true;
}

/// Each thread takes the rows that it has most likely just written. Reading another core's cache
/// is slow, and so is the next write to those lines.
void Reduction::fold_shares_of_rows(Binary function, const Operand& x, const Place& y,
                                    int64_t shares) {
  const Place partial = routine_.temporary(x.type, {slabs_.outer, shares, slabs_.inner}).place;
  routine_.add("simd", [=, slabs = slabs_](const Call& call) {
    const auto fold_rows = [&](const Place& from, int64_t first, int64_t last, const Place& to,
                               int64_t row) {
      const size_t bytes = slabs.inner * size_of(x.type);
      simd::fold_lines(
          function,
          {x.type, call.at(from) + (first * bytes), slabs.inner, 1, last - first, slabs.inner},
          call.at(to) + (row * bytes));
    };
    parallel_tasks(slabs.outer * shares, thread_count(), [&](int64_t task, Worker) {
      fold_rows(x.place, task * slabs.length / shares, (task + 1) * slabs.length / shares, partial,
                task);
    });
    for (int64_t i = 0; i < slabs.outer; ++i)
      fold_rows(partial, i * shares, (i + 1) * shares, y, i);
  });
}

void add_reduction(Routine& routine, Binary function, const Operand& x, const Operand& y) {
  Reduction(routine, x, y).fold(function);
}

void add_cumulation(Routine& routine, Binary function, const Operand& x, size_t axis,
                    bool exclusive, bool reverse, const Operand& y) {
  const DType type = compute_type(x.type);
  const Place terms = routine.read_as(x, type).place;
  const Slabs slabs{x.size(0, axis), x.shape[axis], x.size(axis + 1)};
  const int64_t step = reverse ? -slabs.inner : slabs.inner;
  // Wide blocks read memory in long runs, but each thread needs one.
  const int64_t width = std::clamp<int64_t>(
      round_up(divide_up(slabs.outer * slabs.inner, thread_count()), 16), 64, 1024);
  routine.write_as(y, type, {}, [&](const Operand& result) {
    visit_compute_type(type, [&]<class T>(T) {
      const auto run =
          function == Binary::add ? cumulate<Binary::add, T> : cumulate<Binary::multiply, T>;
      routine.add("loop", [=](const Call& call) {
        slabs.for_each_block(width, [&](int64_t source, int64_t /*target*/, int64_t columns) {
          const int64_t first = source + (reverse ? (slabs.length - 1) * slabs.inner : 0);
          run(call.at<T>(terms) + first, call.at<T>(result.place) + first, slabs.length, step,
              columns, exclusive);
        });
      });
    });
  });
}

}  // namespace onnxrun
