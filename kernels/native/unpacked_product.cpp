#include "kernels/native/unpacked_product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/core/rounding.h"
#include "kernels/native/tiling.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

/// With more rows than this, packing the right operand repays its cost.
constexpr int64_t most_rows_unpacked = 3;

/// The operands, broadcast to one batch of matrices.
class Matrices {
 public:
  Matrices(const Product& product, Epilogue epilogue)
      : a_(batched(product.a, product.y)),
        b_(batched(product.b, product.y)),
        y_(product.y.place),
        count_(product.y.size(0, product.batch_rank())),
        rows_(product.rows()),
        depth_(product.depth()),
        columns_(product.columns()),
        threads_(threads_worth(product.flops() / 2)),
        epilogue_(std::move(epilogue)) {}

 protected:
  static const float* matrix_of(const Call& call, const Operand& operand, int64_t index) {
    const float* data = call.at<float>(operand.place);
    for (size_t axis = operand.rank() - 2; axis-- > 0; index /= operand.shape[axis])
      data += index % operand.shape[axis] * operand.strides[axis];
    return data;
  }

  static int64_t row_stride(const Operand& operand) { return operand.strides[operand.rank() - 2]; }

  /// Calls `body(matrix, part, worker)` for so many parts of each matrix.
  template <class Body>
  void for_each_part(int64_t parts, const Body& body) const {
    const int64_t all = count_ * parts;
    const int64_t tasks = std::min(all, 8 * threads_);
    parallel_tasks(tasks, threads_, [&](int64_t task, Worker worker) {
      for (int64_t i = all * task / tasks; i < all * (task + 1) / tasks; ++i)
        body(i / parts, i % parts, worker);
    });
  }

  Operand a_;
  Operand b_;
  Place y_;
  int64_t count_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t threads_;
  Epilogue epilogue_;

 private:
  static Operand batched(const Operand& operand, const Operand& y) {
    Shape shape = y.shape;
    std::copy(operand.shape.end() - 2, operand.shape.end(), shape.end() - 2);
    return operand.broadcast_to(shape);
  }
};

/// Each thread takes a slice of one panel at a time, and multiplies by it while it is cached.
class PanelByPanel : Matrices {
 public:
  PanelByPanel(Routine& routine, const Product& product, Epilogue epilogue)
      : Matrices(product, std::move(epilogue)), layout_(1, depth_, columns_) {
    // Threads get whole matrices if there are enough to even out. Else each matrix has as many
    // parts as make the total a multiple of the threads: panels first, since each part of the rows
    // packs anew.
    constexpr int64_t plenty = 4;
    const int64_t parts = count_ >= plenty * threads_ ? 1 : threads_ / std::gcd(threads_, count_);
    const auto panels = std::ssize(layout_.panels);
    const bool has_few_rows = rows_ <= row_unit;
    panel_parts_ =
        panels >= plenty * parts ? (has_few_rows ? parts : panels) : std::gcd(parts, panels);
    row_parts_ = panel_parts_ >= parts ? 1 : std::min(parts / panel_parts_, rows_);
    // With few rows, memory sets the pace. Thin slices then read the operand in the order that it
    // lies in.
    constexpr int64_t thin = 32;
    constexpr int64_t cached = 512;
    const int64_t deepest = has_few_rows && b_.strides.back() == 1 && panels > 1 ? thin : cached;
    slice_ = divide_up(depth_, divide_up(depth_, deepest));
    buffers_ =
        routine.temporary(DType::float32, {threads_, slice_ * layout_.panels[0].padded_width});
  }

  void operator()(const Call& call) const {
    for_each_part(row_parts_ * panel_parts_, [&](int64_t matrix, int64_t part, Worker worker) {
      const auto edge = [&](int64_t at) {
        return layout_.panels.begin() + (std::ssize(layout_.panels) * at / panel_parts_);
      };
      const std::span panels(edge(part % panel_parts_), edge((part % panel_parts_) + 1));
      const int64_t first_row = rows_ * (part / panel_parts_) / row_parts_;
      const int64_t end_row = rows_ * ((part / panel_parts_) + 1) / row_parts_;
      const float* a = matrix_of(call, a_, matrix) + (first_row * row_stride(a_));
      const float* b = matrix_of(call, b_, matrix);
      float* buffer = call.at<float>(buffers_.place) + (worker * buffers_.strides[0]);
      for (int64_t k = 0; k < depth_; k += slice_) {
        for (const Panel& panel : panels)
          multiply(call, a, pack(b, k, panel, buffer), k, panel, (matrix * rows_) + first_row,
                   end_row - first_row);
      }
    });
  }

 private:
  /// A slice whose rows are whole vectors, and lie close or are used by few rows, is read as it
  /// lies.
  simd::Strip pack(const float* b, int64_t k, const Panel& panel, float* buffer) const {
    constexpr int64_t longest_close_stride = 128;
    const float* slice = b + (k * row_stride(b_));
    const int64_t depth = std::min(slice_, depth_ - k);
    const bool is_ready = b_.strides.back() == 1 && panel.width == panel.padded_width &&
                          (rows_ <= row_unit || row_stride(b_) <= longest_close_stride);
    if (is_ready) return {slice + panel.column, depth, row_stride(b_), panel.width};
    pack_panel({slice, row_stride(b_), b_.strides.back()}, depth, panel, buffer);
    return {buffer, depth, panel.padded_width, panel.width};
  }

  /// Adds one slice's part to `count` rows of the result, which are numbered through the batch.
  void multiply(const Call& call, const float* a, const simd::Strip& slice, int64_t k,
                const Panel& panel, int64_t first, int64_t count) const {
    float* y = call.at<float>(y_);
    const bool is_last = k + slice_ >= depth_;
    for (int64_t row = 0; row < count; row += most_tile_rows) {
      const int64_t height = std::min(most_tile_rows, count - row);
      const int64_t offset = ((first + row) * columns_) + panel.column;
      // The first slice adds the bias and the residual, each later one the sums so far, and the
      // last clamps.
      const simd::Epilogue whole = epilogue_.in_registers(call, panel.column, offset);
      simd::Epilogue part = k == 0 ? simd::Epilogue{whole.bias, whole.residual}
                                   : simd::Epilogue{.residual = y + offset};
      if (is_last) std::tie(part.low, part.high) = std::tie(whole.low, whole.high);
      simd::multiply_strided({.x = a + (row * row_stride(a_)) + k,
                              .y = y + offset,
                              .count = height,
                              .x_stride = row_stride(a_),
                              .y_stride = columns_,
                              .length = slice.count},
                             slice.data, slice.stride, panel.width, part);
      if (is_last) epilogue_.in_cache(call, y, offset, panel.width, height, columns_);
    }
  }

  PanelLayout layout_;
  int64_t panel_parts_;
  int64_t row_parts_;
  int64_t slice_;
  Operand buffers_;
};

/// For a few rows, which read the right operand as it lies: by rows, or by columns.
class Streaming : Matrices {
 public:
  Streaming(const Product& product, Epilogue epilogue) : Matrices(product, std::move(epilogue)) {
    // Memory sets the pace, so threads pay sooner than the arithmetic suggests.
    threads_ = threads_worth(4 * product.flops());
    parts_ = count_ >= 4 * threads_ ? 1 : std::min(threads_, divide_up(columns_, strip));
  }

  void operator()(const Call& call) const {
    for_each_part(parts_, [&](int64_t matrix, int64_t part, Worker) {
      const auto edge = [&](int64_t at) {
        return std::min(round_up(columns_ * at / parts_, strip), columns_);
      };
      const int64_t first = edge(part);
      const int64_t width = edge(part + 1) - first;
      const int64_t offset = (matrix * rows_ * columns_) + first;
      multiply(matrix_of(call, a_, matrix),
               matrix_of(call, b_, matrix) + (first * b_.strides.back()),
               call.at<float>(y_) + offset, width);
      for (int64_t row = 0; row < rows_; ++row)
        epilogue_.apply_all(call, call.at<float>(y_), first, offset + (row * columns_), width);
    });
  }

 private:
  /// So many rows or columns of the right operand stay cached for the next row of the left.
  static constexpr int64_t strip = 16;

  void multiply(const float* a, const float* b, float* y, int64_t width) const {
    const bool by_columns = row_stride(b_) == 1;
    const int64_t stride = by_columns ? b_.strides.back() : row_stride(b_);
    const int64_t lines = by_columns ? width : depth_;
    for (int64_t row = 0; !by_columns && row < rows_; ++row)
      std::fill_n(y + (row * columns_), width, 0);
    for (int64_t line = 0; line < lines; line += strip) {
      const simd::StreamedStrip some{{b + (line * stride), std::min(strip, lines - line), stride,
                                      by_columns ? depth_ : width}};
      by_columns
          ? simd::dot_rows({a, rows_, row_stride(a_), depth_}, some, y + line, columns_)
          : simd::accumulate_rows({a + line, rows_, row_stride(a_), some.count}, some, y, columns_);
    }
  }

  int64_t parts_;
};

/// For a right operand of 2 to 4 rows and columns, as in geometry. It stays in the registers.
class Tiny : Matrices {
 public:
  explicit Tiny(const Product& product) : Matrices(product, {}) {}

  void operator()(const Call& call) const {
    using Loop = void (Tiny::*)(const float*, const float*, float*, int64_t) const;
    static constexpr std::array<std::array<Loop, 3>, 3> loops = {{
        {&Tiny::multiply<2, 2>, &Tiny::multiply<2, 3>, &Tiny::multiply<2, 4>},
        {&Tiny::multiply<3, 2>, &Tiny::multiply<3, 3>, &Tiny::multiply<3, 4>},
        {&Tiny::multiply<4, 2>, &Tiny::multiply<4, 3>, &Tiny::multiply<4, 4>},
    }};
    const Loop loop = loops.at(depth_ - 2).at(columns_ - 2);
    const int64_t parts = count_ >= 4 * threads_ ? 1 : std::min(4 * threads_, rows_);
    for_each_part(parts, [&](int64_t matrix, int64_t part, Worker) {
      const int64_t first = rows_ * part / parts;
      (this->*loop)(matrix_of(call, a_, matrix) + (first * row_stride(a_)),
                    matrix_of(call, b_, matrix),
                    call.at<float>(y_) + (((matrix * rows_) + first) * columns_),
                    (rows_ * (part + 1) / parts) - first);
    });
  }

 private:
  template <int depth, int columns>
  void multiply(const float* a, const float* b, float* y, int64_t count) const {
    std::array<std::array<float, 4>, depth> right{};
    for (int64_t i = 0; i < int64_t{depth} * columns; ++i)
      right[i / columns][i % columns] =
          b[(i / columns * row_stride(b_)) + (i % columns * b_.strides.back())];
    const int64_t stride = row_stride(a_);
    for (int64_t row = 0; row < count; ++row) {
      std::array<float, 4> sums{};
      for (int k = 0; k < depth; ++k) {
        for (int c = 0; c < 4; ++c) sums[c] += a[(row * stride) + k] * right[k][c];
      }
      for (int c = 0; c < columns; ++c) y[(row * columns) + c] = sums[c];
    }
  }
};

/// With its last two axes swapped.
Operand transposed_matrices(const Operand& operand) {
  Layout order = spelled_out({}, operand.rank());
  std::swap(order.back(), order[order.size() - 2]);
  return operand.permuted(order);
}

/// Gives an axis of size 1 the stride 1, which is as true as any other.
Operand as_float32(Routine& routine, const Operand& given) {
  Operand operand = given.type == DType::float32 ? given : routine.read_as(given, DType::float32);
  for (size_t axis = operand.rank() - 2; axis < operand.rank(); ++axis) {
    if (operand.shape[axis] == 1) operand.strides[axis] = 1;
  }
  return operand;
}

}  // namespace

bool is_tiny(const Product& product) {
  const auto [least, most] = std::minmax({product.depth(), product.columns()});
  return least >= 2 && most <= 4;
}

void add_tiny_product(Routine& routine, Product product) {
  product.a = as_float32(routine, product.a);
  product.b = as_float32(routine, product.b);
  if (product.a.strides.back() != 1) product.a = routine.read_as(product.a, DType::float32);
  routine.add("loop", Tiny(product));
}

void add_unpacked_product(Routine& routine, Product product, Epilogue epilogue) {
  // One column would fill one lane. Transposed it is one row, and lies in memory just the same.
  if (product.columns() == 1 && !product.bias)
    product = {transposed_matrices(product.b), transposed_matrices(product.a),
               transposed_matrices(product.y)};
  product.a = as_float32(routine, product.a);
  product.b = as_float32(routine, product.b);
  if (product.a.strides.back() != 1) product.a = routine.read_as(product.a, DType::float32);
  const bool has_dense_lines =
      (product.columns() > 1 && product.b.strides.back() == 1) ||
      (product.depth() > 1 && product.b.strides[product.batch_rank()] == 1);
  if (product.rows() <= most_rows_unpacked && has_dense_lines)
    return routine.add("streaming", Streaming(product, std::move(epilogue)));
  routine.add("panel by panel", PanelByPanel(routine, product, std::move(epilogue)));
}

}  // namespace onnxrun
