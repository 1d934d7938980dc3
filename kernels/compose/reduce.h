// Folding some axes of a tensor away, for any type and layout.
#pragma once

#include <algorithm>

#include "graph/core/rounding.h"
#include "kernels/core/routine.h"
#include "kernels/core/threads.h"
#include "kernels/simd/functions.h"

namespace onnxrun {

/// A dense tensor seen as [outer, length, inner], of which the middle is reduced.
struct Slabs {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  /// Calls `body(source, target, columns)` with offsets into the input and the result.
  template <class Body>
  void for_each_block(int64_t width, const Body& body) const {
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

class Reduction {
 public:
  /// `y` has the rank of `x`, and size 1 on the axes that are reduced.
  Reduction(Routine& routine, Operand x, Operand y);

  const Operand& input() const { return x_; }
  int64_t length() const { return slabs_.length; }

  /// Has `produce` fill the result in the type of the computation.
  void finish(const std::function<void(const Operand&)>& produce) {
    routine_.write_as(y_, type_, layout_, produce);
  }
  Operand like_input() { return routine_.temporary(type_, x_.shape, layout_); }
  Operand like_result() { return routine_.temporary(type_, y_.shape, layout_); }

  /// Folds the input into the result.
  void fold(Binary function);
  /// `to` comes from `finish` or `like_result`.
  void fold(Binary function, const Operand& from, const Operand& to);
  void average(const Operand& from, const Operand& to);
  /// As in NumPy, a NaN beats every number.
  void find_extreme(bool largest, bool last);

 private:
  bool is_reduced(size_t axis) const { return x_.shape[axis] != y_.shape[axis]; }
  bool measure();
  bool try_two_steps(Binary function, const Operand& from, const Operand& to);
  void fold_shares_of_rows(Binary function, const Operand& x, const Place& y, int64_t shares);

  Routine& routine_;
  Operand x_;
  Operand y_;
  DType type_;
  Layout layout_;
  Slabs slabs_;
};

/// Folds the axes on which `y`, of the rank of `x`, has size 1.
void add_reduction(Routine& routine, Binary function, const Operand& x, const Operand& y);

/// Running sums or products along an axis.
void add_cumulation(Routine& routine, Binary function, const Operand& x, size_t axis,
                    bool exclusive, bool reverse, const Operand& y);

}  // namespace onnxrun
