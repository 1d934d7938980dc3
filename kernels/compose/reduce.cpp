#include "kernels/compose/reduce.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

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

template <class T>
int64_t position_of_extreme(const T* column, const Slabs& slabs, bool largest, bool last) {
  int64_t best = last ? slabs.length - 1 : 0;
  for (int64_t step = 1; step < slabs.length && !std::isnan(column[best * slabs.inner]); ++step) {
    const int64_t r = last ? slabs.length - 1 - step : step;
    const T champion = column[best * slabs.inner];
    const T value = column[r * slabs.inner];
    if ((largest ? value > champion : value < champion) || std::isnan(value)) best = r;
  }
  return best;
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

void Reduction::fold(Binary function, const Operand& from, const Operand& to) {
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

void Reduction::average(const Operand& from, const Operand& to) {
  fold(Binary::add, from, to);
  if (length() == 0 && is_integer(type_)) return;
  add_binary(routine_, Binary::divide, to, routine_.scalar(type_, static_cast<double>(length())),
             to);
}

void Reduction::find_extreme(bool largest, bool last) {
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

/// Each thread takes the rows that it has most likely just written. Reading another core's cache
/// is slow, and so is the next write to those lines.
void Reduction::fold_shares_of_rows(Binary function, const Place& x, const Place& y,
                                    int64_t shares) {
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

void Reduction::fold_vectors(Binary function, const Place& x, const Place& y) {
  const int64_t shares =
      std::min({thread_count() / std::gcd<int64_t>(thread_count(), slabs_.outer), slabs_.length / 8,
                slabs_.length * slabs_.inner / elements_per_thread});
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

void add_reduction(Routine& routine, Binary function, const Operand& x, const Operand& y) {
  Reduction reduction(routine, x, y);
  reduction.finish([&](const Operand& result) { reduction.fold(function, x, result); });
}

void add_cumulation(Routine& routine, Binary function, const Operand& x, size_t axis,
                    bool exclusive, bool reverse, const Operand& y) {
  const DType type = compute_type(x.type);
  const Place terms = routine.read_as(x, type).place;
  const Slabs slabs{x.size(0, axis), x.shape[axis], x.size(axis + 1)};
  const int64_t step = reverse ? -slabs.inner : slabs.inner;
  routine.write_as(y, type, {}, [&](const Operand& result) {
    visit_compute_type(type, [&]<class T>(T) {
      const T start = function == Binary::add ? 0 : 1;
      routine.add("loop", [=](const Call& call) {
        slabs.for_each_block([&](int64_t source, int64_t /*target*/, int64_t columns) {
          const int64_t first = source + (reverse ? (slabs.length - 1) * slabs.inner : 0);
          const T* from = call.at<T>(terms);
          T* to = call.at<T>(result.place);
          for (int64_t i = first; i < first + columns; ++i) to[i] = exclusive ? start : from[i];
          for (int64_t row = first + step; row != first + (slabs.length * step); row += step) {
            for (int64_t i = row; i < row + columns; ++i)
              to[i] = combine(function, to[i - step], from[exclusive ? i - step : i]);
          }
        });
      });
    });
  });
}

}  // namespace onnxrun
