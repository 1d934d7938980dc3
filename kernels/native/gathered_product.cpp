#include "kernels/native/gathered_product.h"

#include <algorithm>
#include <numeric>

#include "kernels/compose/indices.h"
#include "kernels/native/panels.h"
#include "kernels/simd/product.h"

namespace onnxrun {
namespace {

/// For a few rows at a time, it computes the columns between their least and their greatest index.
class GatheredProduct {
 public:
  GatheredProduct(Routine& routine, const Operand& a, const Operand& b, const Operand& indices,
                  Operand y)
      : y_(std::move(y)),
        rank_(y_.rank() - 2),
        rows_(y_.shape[rank_]),
        width_(y_.shape.back()),
        depth_(a.shape.back()),
        columns_(b.shape.back()),
        a_(batched(a.strides.back() == 1 ? a : routine.read_as(a, a.type))),
        b_(batched(b)),
        // Rows that are a power of two apart would compete for the same sets of the cache.
        stride_(round_up(columns_, 2 * line) + line) {
    Shape shape = indices.with_rank(y_.rank()).shape;
    shape[rank_] = rows_;
    shape.back() = width_;
    indices_ = routine.read_as(indices.broadcast_to(shape), DType::int64).place;
    positions_ = batched(routine.temporary(DType::int64, shape));
    shape.back() = 2;
    const Operand ranges = routine.temporary(DType::int64, shape);
    index_rows_ = ranges.size() / 2;
    ranges_ = batched(ranges);
    routine.flops = 2.0 * static_cast<double>(y_.size()) * static_cast<double>(depth_);
    threads_ = threads_worth(routine.flops);
    buffers_ = routine.temporary(DType::float32, {threads_, block_height + depth_, stride_});
  }

  void operator()(const Call& call) const {
    parallel_for(index_rows_, width_, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) check_row(call, row);
    });
    const int64_t matrices = y_.size(0, rank_);
    const int64_t parts =
        matrices >= 4 * threads_ ? 1 : std::min(threads_ / std::gcd(threads_, matrices), rows_);
    parallel_tasks(matrices * parts, threads_, [&](int64_t task, Worker worker) {
      multiply(call, task / parts, rows_ * (task % parts) / parts,
               rows_ * ((task % parts) + 1) / parts,
               call.at<float>(buffers_.place) + (worker * buffers_.strides[0]));
    });
  }

 private:
  static constexpr int64_t line = 16;
  static constexpr int64_t block_height = 12;

  struct Range {
    int64_t begin;
    int64_t end;
  };

  /// With the batch of the result, which may be only a corner of the product's.
  Operand batched(const Operand& matrices) const {
    Operand view = matrices.with_rank(y_.rank());
    for (size_t axis = 0; axis < rank_; ++axis) {
      if (view.shape[axis] == 1) view.strides[axis] = 0;
      view.shape[axis] = y_.shape[axis];
    }
    return view;
  }

  template <class T>
  T* matrix_of(const Call& call, const Operand& operand, int64_t index) const {
    T* data = call.at<T>(operand.place);
    for (size_t axis = rank_; axis-- > 0; index /= operand.shape[axis])
      data += index % operand.shape[axis] * operand.strides[axis];
    return data;
  }

  void check_row(const Call& call, int64_t row) const {
    const int64_t* indices = call.at<int64_t>(indices_) + (row * width_);
    int64_t* positions = call.at<int64_t>(positions_.place) + (row * width_);
    int64_t least = columns_;
    int64_t greatest = 0;
    for (int64_t i = 0, width = width_, columns = columns_; i < width; ++i) {
      const int64_t position = positions[i] = checked_position(indices[i], rank_ + 1, columns);
      least = std::min(least, position);
      greatest = std::max(greatest, position);
    }
    call.at<int64_t>(ranges_.place)[2 * row] = least;
    call.at<int64_t>(ranges_.place)[(2 * row) + 1] = greatest + 1;
  }

  /// The columns that those rows need, from the start of a cache line.
  Range range_of(const int64_t* ranges, int64_t first, int64_t last) const {
    Range range{columns_, 0};
    for (int64_t row = first; row < last; ++row)
      range = {std::min(range.begin, ranges[2 * row]), std::max(range.end, ranges[(2 * row) + 1])};
    return {range.begin / line * line, range.end};
  }

  void multiply(const Call& call, int64_t matrix, int64_t first, int64_t last,
                float* products) const {
    const auto* a = matrix_of<float>(call, a_, matrix);
    const auto* positions = matrix_of<int64_t>(call, positions_, matrix);
    const auto* ranges = matrix_of<int64_t>(call, ranges_, matrix);
    auto* y = matrix_of<float>(call, y_, matrix);
    float* packed = products + (block_height * stride_);
    const Range all = range_of(ranges, first, last);
    if (depth_ == 0) return std::fill(y + (first * width_), y + (last * width_), 0);
    pack_panel({matrix_of<float>(call, b_, matrix), b_.strides[rank_], b_.strides.back()}, depth_,
               {.column = all.begin, .width = all.end - all.begin, .padded_width = stride_},
               packed);
    const int64_t step = simd::registers().panel_width;
    for (int64_t row = first; row < last; row += block_height) {
      const int64_t height = std::min(block_height, last - row);
      const auto [begin, end] = range_of(ranges, row, row + height);
      for (int64_t column = begin; column < end; column += step) {
        simd::multiply_strided({.x = a + (row * a_.strides[rank_]),
                                .y = products + column,
                                .count = height,
                                .x_stride = a_.strides[rank_],
                                .y_stride = stride_,
                                .length = depth_},
                               packed + (column - all.begin), stride_, std::min(step, end - column),
                               {});
      }
      for (int64_t i = row; i < row + height; ++i) {
        const float* from = products + ((i - row) * stride_);
        std::transform(positions + (i * width_), positions + ((i + 1) * width_), y + (i * width_),
                       [from](int64_t position) { return from[position]; });
      }
    }
  }

  Operand y_;
  size_t rank_;
  int64_t rows_;
  int64_t width_;
  int64_t depth_;
  int64_t columns_;
  Operand a_;
  Operand b_;
  int64_t stride_;
  Place indices_;
  int64_t index_rows_;
  Operand positions_;
  /// For each row of the indices, its least position and the end of its greatest.
  Operand ranges_;
  int64_t threads_;
  Operand buffers_;
};

}  // namespace

void add_gathered_product(Routine& routine, const Operand& a, const Operand& b,
                          const Operand& indices, const Operand& y) {
  routine.add("gathered", GatheredProduct(routine, a, b, indices, y));
}

}  // namespace onnxrun
