// Einsum, Det and Inverse.
#include <algorithm>
#include <cmath>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/reduce.h"
#include "kernels/core/threads.h"
#include "kernels/native/matrices.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Contracts the operands from left to right. Each is seen with one axis for every label of the
/// equation, of size 1 where it lacks that label.
class Einsum {
 public:
  Einsum(const BindContext& node, Routine& routine)
      : routine_(routine),
        equation_(einsum_equation(node)),
        type_(compute_type(node.type(0))),
        y_(by_label(node.out(), equation_.output)) {
    for (size_t i = node.input_count(); i-- > 0;)
      pending_.push_back(by_label(node.in(i), equation_.inputs[i]));
  }

  void add() {
    if (std::ranges::count(equation_.sizes, Dim(0)) > 0)
      return routine_.copy(routine_.scalar(y_.type, 0), y_);
    Operand result = take_next();
    while (!pending_.empty()) {
      const Operand left = summed(result);
      result = take_next();
      result = contracted(left, summed(result, &left));
    }
    routine_.copy(summed(result), y_);
  }

 private:
  /// A label that stands twice walks a diagonal.
  Operand by_label(const Operand& x, const std::vector<size_t>& labels) const {
    Operand view{x.type, Shape(equation_.sizes.size(), 1), Shape(equation_.sizes.size(), 0),
                 x.place};
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      view.shape[labels[axis]] = x.shape[axis];
      view.strides[labels[axis]] += x.strides[axis];
    }
    return view;
  }

  Operand take_next() {
    Operand next = std::move(pending_.back());
    pending_.pop_back();
    return next;
  }

  bool is_needed(size_t label) const {
    return y_.shape[label] > 1 ||
           std::ranges::any_of(pending_, [&](const Operand& x) { return x.shape[label] > 1; });
  }

  /// Without the labels that nothing else has.
  Operand summed(const Operand& x, const Operand* partner = nullptr) {
    Shape shape = x.shape;
    for (size_t label = 0; label < shape.size(); ++label) {
      if (!is_needed(label) && (partner == nullptr || partner->shape[label] == 1)) shape[label] = 1;
    }
    if (shape == x.shape) return x;
    Operand sums = routine_.temporary(type_, shape);
    add_reduction(routine_, Binary::add, x, sums);
    return sums;
  }

  /// All labels: these groups in this order, and before them those of size 1.
  Layout order_of(std::initializer_list<Layout> groups) const {
    Layout order = spelled_out({}, y_.rank());
    for (const Layout& group : groups) {
      for (const size_t label : group) {
        std::erase(order, label);
        order.push_back(label);
      }
    }
    return order;
  }

  Operand matrices(const Operand& x, const Layout& batch, const Layout& rows,
                   const Layout& columns) {
    const auto size = [&](const Layout& group) { return x.permuted(group).size(0, group.size()); };
    if (x.type == type_ && x.has_layout(order_of({batch, columns, rows})) &&
        !x.has_layout(order_of({batch, rows, columns})))
      return x.reshaped({size(batch), size(columns), size(rows)}).permuted({0, 2, 1});
    return routine_.read_as(x, type_, order_of({batch, rows, columns}))
        .reshaped({size(batch), size(rows), size(columns)});
  }

  Operand contracted(const Operand& a, const Operand& b) {
    Layout batch;
    Layout rows;
    Layout columns;
    Layout inner;
    Shape shape(a.rank(), 1);
    for (const size_t label : a.layout()) {
      if (a.shape[label] > 1)
        (b.shape[label] == 1 ? rows : (is_needed(label) ? batch : inner)).push_back(label);
      if (is_needed(label)) shape[label] = std::max(a.shape[label], b.shape[label]);
    }
    for (const size_t label : b.layout()) {
      if (a.shape[label] == 1 && b.shape[label] > 1) columns.push_back(label);
    }
    Operand result = routine_.temporary(type_, shape, order_of({batch, rows, columns}));
    if (inner.empty()) {
      add_binary(routine_, Binary::multiply, a, b, result);
    } else {
      add_matmul(routine_, matrices(a, batch, rows, inner), matrices(b, batch, inner, columns),
                 matrices(result, batch, rows, columns));
    }
    return result;
  }

  Routine& routine_;
  Equation equation_;
  DType type_;
  Operand y_;
  std::vector<Operand> pending_;  ///< The next is last.
};

void einsum(const BindContext& node, Routine& routine) { Einsum(node, routine).add(); }

/// By Gaussian elimination with partial pivoting, which uses the matrix up.
double determinant(double* matrix, int64_t side) {
  // The power of two is kept apart, since a part of the product may overflow where all does not.
  double result = 1;
  int exponent = 0;
  for (int64_t k = 0; k < side && result != 0; ++k) {
    double* pivot = matrix + (k * side);
    double* best = pivot;
    for (double* row = pivot + side; row != matrix + (side * side); row += side) {
      if (!(std::abs(row[k]) <= std::abs(best[k]))) best = row;
    }
    if (best != pivot) std::swap_ranges(pivot, pivot + side, best);
    int gained = 0;
    result = std::frexp(result * (best != pivot ? -pivot[k] : pivot[k]), &gained);
    exponent += gained;
    for (double* row = pivot + side; row != matrix + (side * side); row += side)
      accumulate_scaled(pivot + k, -row[k] / pivot[k], row + k, side - k);
  }
  return std::ldexp(result, exponent);
}

void det(const BindContext& node, Routine& routine) {
  const Operand work = routine.temporary(DType::float64, node.in(0).shape);
  routine.copy(node.in(0), work);
  routine.write_as(node.out(), DType::float64, {}, [&](const Operand& y) {
    routine.add("loop", [=, side = work.shape.back()](const Call& call) {
      parallel_for(y.size(), side * side * side, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
          call.at<double>(y.place)[i] =
              determinant(call.at<double>(work.place) + (i * side * side), side);
      });
    });
  });
}

/// By Gauss-Jordan elimination with partial pivoting. Each row has the matrix and then the
/// identity.
void eliminate(double* rows, int64_t side) {
  const int64_t width = 2 * side;
  double* const end = rows + (side * width);
  for (int64_t k = 0; k < side; ++k) {
    double* pivot = rows + (k * width);
    double* best = pivot;
    for (double* row = pivot; row != end; row += width) {
      if (std::abs(row[k]) > std::abs(best[k])) best = row;
    }
    if (best != pivot) std::swap_ranges(pivot, pivot + width, best);
    std::transform(pivot, pivot + width, pivot, [by = pivot[k]](double x) { return x / by; });
    for (double* row = rows; row != end; row += width) {
      if (row != pivot) accumulate_scaled(pivot + k, -row[k], row + k, width - k);
    }
  }
}

void inverse(const BindContext& node, Routine& routine) {
  Shape shape = node.in(0).shape;
  const int64_t side = std::exchange(shape.back(), 2 * shape.back());
  const Operand work = routine.temporary(DType::float64, shape);
  const Operand result = work.sliced(shape.size() - 1, side, side);
  routine.copy(node.in(0), work.sliced(shape.size() - 1, 0, side));
  routine.copy(routine.scalar(work.type, 0), result);
  routine.add("loop", [=](const Call& call) {
    parallel_for(work.size(0, work.rank() - 2), side * side * side,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     double* rows = call.at<double>(work.place) + (i * 2 * side * side);
                     for (int64_t k = 0; k < side; ++k) rows[(k * 2 * side) + side + k] = 1;
                     eliminate(rows, side);
                   }
                 });
  });
  routine.copy(result, node.out());
}

}  // namespace

std::vector<Kernel> algebra_kernels() {
  return {
      {"Det", det, LayoutPolicy::any_input},
      {"Einsum", einsum, LayoutPolicy::any_input},
      {"com.microsoft.Inverse", inverse, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
