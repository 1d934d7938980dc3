#include "kernels/native/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/softmax.h"
#include "kernels/core/threads.h"
#include "kernels/native/matrices.h"
#include "kernels/native/product.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

constexpr int64_t block_rows = 24;
constexpr int64_t most_streamed_rows = 3;

/// The operands of an attention, broadcast to one batch. A head is an index into that batch.
class Batch {
 public:
  Batch(Routine& routine, Attention attention, DType type)
      : of(std::move(attention)),
        rank(of.y.rank() - 2),
        rows(of.y.shape[rank]),
        keys(of.v.shape[of.v.rank() - 2]) {
    const auto typed = [&](const Operand& operand) {
      return operand.type == type ? operand : routine.read_as(operand, type);
    };
    const auto with_dense_rows = [&](const Operand& operand, int64_t columns) {
      Shape shape = operand.rank() > 0 ? operand.shape : Shape{1};
      shape.back() = columns;
      const Operand full = operand.broadcast_to(shape);
      return matrices(full.strides.back() == 1 ? typed(full) : routine.read_as(full, type), rows,
                      columns);
    };
    const int64_t depth = of.q.shape.back();
    of.most_keys = std::min(of.most_keys, keys);
    of.q = with_dense_rows(of.q, depth);
    of.k = matrices(typed(of.k), depth, keys);
    of.v = matrices(typed(of.v), keys, of.y.shape.back());
    if (of.mask) of.mask = with_dense_rows(*of.mask, of.most_keys);
    if (of.lengths) of.lengths = matrices(*of.lengths, 1, 1);
    if (of.causal_offsets) of.causal_offsets = matrices(*of.causal_offsets, 1, 1);
  }

  int64_t heads() const { return of.y.size(0, rank); }

  template <class T>
  T* row_of(const Call& call, const Operand& operand, int64_t head, int64_t row) const {
    int64_t offset = row * operand.strides[rank];
    for (size_t axis = rank; axis-- > 0; head /= of.y.shape[axis])
      offset += head % of.y.shape[axis] * operand.strides[axis];
    return call.at<T>(operand.place) + offset;
  }

  /// How many keys a query sees. Later ones never see fewer.
  int64_t visible(const Call& call, int64_t head, int64_t row) const {
    int64_t count = of.most_keys;
    if (of.lengths) count = std::min(count, *row_of<int64_t>(call, *of.lengths, head, 0));
    if (of.causal_offsets)
      count = std::min(count, *row_of<int64_t>(call, *of.causal_offsets, head, 0) + row + 1);
    return std::max<int64_t>(count, 0);
  }

  /// Whether a row of probabilities that begins with NaN is to be zeros.
  template <class T>
  bool is_zeroed(const Call& call, int64_t head, int64_t row) const {
    if (of.zeroing != Attention::Zeroing::fully_masked)
      return of.zeroing == Attention::Zeroing::every_nan;
    const int64_t count = visible(call, head, row);
    if (!of.mask) return count == 0;
    const T* mask = row_of<T>(call, *of.mask, head, row);
    return std::count(mask, mask + count, -INFINITY) == count;
  }

  /// Turns the products of `count` rows into probabilities, of which the last row has `seen`.
  void weigh(const Call& call, int64_t head, int64_t first, int64_t count, int64_t seen,
             float* scores, int64_t stride) const {
    auto scale = static_cast<float>(of.scale);
    if (of.cap > 0) {
      simd::unary({Unary::Kind::affine, static_cast<float>(of.scale / of.cap)}, scores, scores,
                  seen, count, stride);
      simd::unary({Unary::Kind::tanh}, scores, scores, seen, count, stride);
      scale = static_cast<float>(of.cap);
    }
    const int64_t together = visible(call, head, first) == seen ? count : 1;
    for (int64_t i = 0; i < count; i += together) {
      float* row = scores + (i * stride);
      const int64_t own = visible(call, head, first + i);
      if (own > 0)
        simd::masked_softmax(row, stride, scale,
                             of.mask ? row_of<float>(call, *of.mask, head, first + i) : nullptr,
                             of.mask ? of.mask->strides[rank] : 0, together, own);
      std::fill(row + own, row + seen, 0);
    }
    for (int64_t i = 0; i < count; ++i) {
      float* row = scores + (i * stride);
      if (std::isnan(*row) && is_zeroed<float>(call, head, first + i)) std::fill_n(row, seen, 0);
    }
  }

  Attention of;
  size_t rank;
  int64_t rows;
  int64_t keys;

 private:
  Operand matrices(const Operand& operand, int64_t height, int64_t width) const {
    Shape shape(of.y.shape.begin(), of.y.shape.end() - 2);
    shape.insert(shape.end(), {height, width});
    return operand.broadcast_to(shape);
  }
};

/// In float32, a few rows at a time, so that the scores never leave the cache.
class BlockedAttention : Batch {
 public:
  BlockedAttention(Routine& routine, Attention attention)
      : Batch(routine, std::move(attention), DType::float32),
        keys_(1, of.q.shape.back(), of.most_keys),
        values_(1, of.most_keys, of.y.shape.back()),
        score_stride_(round_up(of.most_keys, 16)) {
    routine.flops = 2.0 * static_cast<double>(heads() * rows) *
                    static_cast<double>(keys_.columns * (keys_.depth + values_.columns));
    parts_ = threads_worth(routine.flops);
    buffers_ = routine.temporary(DType::float32, {parts_, buffer_size()}).place;
  }

  void operator()(const Call& call) const {
    // Heads are split only where they are too few, since each part packs its keys and values.
    const int64_t splits =
        heads() >= 4 * parts_ ? 1 : std::min(parts_ / std::gcd(parts_, heads()), rows);
    parallel_tasks(heads() * splits, parts_, [&](int64_t task, Worker worker) {
      const int64_t first = rows * (task % splits) / splits;
      const int64_t count = (rows * ((task % splits) + 1) / splits) - first;
      attend(call, task / splits, first, count,
             call.at<float>(buffers_) + (worker * buffer_size()));
    });
  }

 private:
  int64_t buffer_size() const {
    return round_up(keys_.size + values_.size + (block_rows * score_stride_), 16);
  }

  /// The top left corner of a matrix, as far as it is needed.
  void pack(const Call& call, const Operand& operand, int64_t head, const PanelLayout& layout,
            int64_t depth, int64_t columns, float* to) const {
    const MatrixSource source{row_of<float>(call, operand, head, 0), operand.strides[rank],
                              operand.strides.back()};
    for (const Panel& panel : layout.panels) {
      if (panel.column < columns) pack_panel(source, depth, panel, to + panel.offset);
    }
  }

  static void multiply(simd::Rows left, const PanelLayout& layout, int64_t columns,
                       const float* packed) {
    float* y = left.y;
    for (const Panel& panel : layout.panels) {
      left.y = y + panel.column;
      if (panel.column < columns) simd::multiply(left, packed + panel.offset, panel.width, {});
    }
  }

  void attend(const Call& call, int64_t head, int64_t first, int64_t count,
              float* packed_keys) const {
    float* packed_values = packed_keys + keys_.size;
    float* scores = packed_values + values_.size;
    const int64_t needed = visible(call, head, first + count - 1);
    pack(call, of.k, head, keys_, keys_.depth, needed, packed_keys);
    if (needed > 0) pack(call, of.v, head, values_, needed, values_.columns, packed_values);
    for (int64_t row = first; row < first + count; row += block_rows) {
      const int64_t height = std::min(block_rows, first + count - row);
      const int64_t seen = visible(call, head, row + height - 1);
      if (seen == 0) {
        for (int64_t i = row; i < row + height; ++i)
          std::fill_n(row_of<float>(call, of.y, head, i), values_.columns, 0);
        continue;
      }
      multiply({.x = row_of<float>(call, of.q, head, row),
                .y = scores,
                .count = height,
                .x_stride = of.q.strides[rank],
                .y_stride = score_stride_,
                .length = keys_.depth},
               keys_, seen, packed_keys);
      weigh(call, head, row, height, seen, scores, score_stride_);
      multiply({.x = scores,
                .y = row_of<float>(call, of.y, head, row),
                .count = height,
                .x_stride = score_stride_,
                .y_stride = of.y.strides[rank],
                .length = seen},
               values_, values_.columns, packed_values);
    }
  }

  PanelLayout keys_;
  PanelLayout values_;
  int64_t score_stride_;
  int64_t parts_;
  Place buffers_;
};

/// For the few queries of a decoder, which would not repay packing. It goes through the keys and
/// then the values in order of time, which is how a cache that grows has them in memory.
class StreamingAttention : Batch {
 public:
  static bool suits(const Attention& attention) {
    const Operand& k = attention.k;
    return attention.y.shape[attention.y.rank() - 2] <= most_streamed_rows &&
           k.strides[k.rank() - 2] == 1 && attention.v.strides.back() == 1 &&
           k.type == DType::float32 && attention.v.type == DType::float32;
  }

  StreamingAttention(Routine& routine, Attention attention)
      : Batch(routine, std::move(attention), DType::float32),
        queries_(heads() * rows),
        width_(of.y.shape.back()),
        score_stride_(round_up(of.most_keys, 16)) {
    routine.flops = 2.0 * static_cast<double>(queries_ * of.most_keys) *
                    static_cast<double>(of.q.shape.back() + width_);
    parts_ = threads_worth(routine.flops);
    scores_ = routine.temporary(DType::float32, {queries_, score_stride_}).place;
    sums_ = routine.temporary(DType::float32, {parts_, queries_, width_}).place;
    sources_ = routine.temporary(DType::uint8, {queries_, sizeof(Source)}).place;
  }

  void operator()(const Call& call) const {
    auto* const sources = call.at<Source>(sources_);
    for (int64_t i = 0; i < queries_; ++i) {
      sources[i] = {row_of<float>(call, of.q, i / rows, i % rows),
                    row_of<float>(call, of.k, i / rows, 0), row_of<float>(call, of.v, i / rows, 0),
                    call.at<float>(scores_) + (i * score_stride_),
                    visible(call, i / rows, i % rows)};
    }
    for_each_strip(sources, [&](int64_t, int64_t i, int64_t first, int64_t count) {
      const int64_t stride = of.k.strides.back();
      simd::dot_rows(sources[i].query,
                     {sources[i].keys + (first * stride), count, stride, of.q.shape.back()},
                     sources[i].scores + first);
    });
    parallel_for(queries_, 2 * of.most_keys, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (sources[i].seen > 0)
          weigh(call, i / rows, i % rows, 1, sources[i].seen, sources[i].scores, score_stride_);
      }
    });

    auto* const sums = call.at<float>(sums_);
    std::fill_n(sums, parts_ * queries_ * width_, 0);
    for_each_strip(sources, [&](int64_t part, int64_t i, int64_t first, int64_t count) {
      const int64_t stride = of.v.strides[rank];
      simd::accumulate_rows(sources[i].scores + first,
                            {sources[i].values + (first * stride), count, stride, width_},
                            sums + (((part * queries_) + i) * width_));
    });
    for (int64_t i = 0; i < queries_; ++i)
      simd::fold_columns(Binary::add, sums + (i * width_), parts_, queries_ * width_,
                         row_of<float>(call, of.y, i / rows, i % rows), width_);
  }

 private:
  struct Source {
    const float* query;
    const float* keys;
    const float* values;
    float* scores;
    int64_t seen;
  };

  /// Calls `body(part, query, first, count)` for runs of keys that stay cached for the next query.
  template <class Body>
  void for_each_strip(const Source* sources, const Body& body) const {
    constexpr int64_t length = 16;
    const int64_t strips =
        divide_up(std::ranges::max(std::span(sources, queries_), {}, &Source::seen).seen, length);
    parallel_tasks(parts_, parts_, [&](int64_t part, Worker) {
      for (int64_t strip = strips * part / parts_; strip < strips * (part + 1) / parts_; ++strip) {
        for (int64_t i = 0; i < queries_; ++i) {
          const int64_t count = std::min(sources[i].seen - (strip * length), length);
          if (count > 0) body(part, i, strip * length, count);
        }
      }
    });
  }

  int64_t queries_;
  int64_t width_;
  int64_t score_stride_;
  int64_t parts_;
  Place scores_;
  Place sums_;
  Place sources_;
};

/// Step by step, over all the scores at once.
template <class T>
void add_plain_attention(Routine& routine, const Attention& attention) {
  using enum Attention::Stage;
  const Batch batch(routine, attention, dtype_of<T>);
  Shape shape = attention.y.shape;
  shape.back() = batch.keys;
  const Operand scores = routine.temporary(dtype_of<T>, shape);
  const auto reach = [&](Attention::Stage stage) {
    if (attention.scores && attention.stage == stage) routine.copy(scores, *attention.scores);
  };
  const auto for_each_row = [&](const auto& visit) {
    routine.add("loop", [=](const Call& call) {
      for (int64_t i = 0; batch.keys > 0 && i < batch.heads() * batch.rows; ++i)
        visit(call, i / batch.rows, i % batch.rows, call.at<T>(scores.place) + (i * batch.keys));
    });
  };

  add_matmul(routine, routine.read_as(batch.of.q, scores.type),
             routine.read_as(batch.of.k, scores.type), scores);
  add_scaling(routine, scores, attention.scale, scores);
  reach(scaled);
  if (attention.cap > 0) {
    add_scaling(routine, scores, 1 / attention.cap, scores);
    add_unary(routine, {Unary::Kind::tanh}, scores, scores);
    add_scaling(routine, scores, attention.cap, scores);
  }
  reach(capped);
  for_each_row([batch](const Call& call, int64_t head, int64_t row, T* values) {
    const int64_t seen = batch.visible(call, head, row);
    if (batch.of.mask)
      std::transform(values, values + seen, batch.row_of<T>(call, *batch.of.mask, head, row),
                     values, std::plus{});
    std::fill(values + seen, values + batch.keys, -INFINITY);
  });
  reach(masked);
  add_softmax(routine, scores, batch.rank + 1, batch.rank + 2, scores);
  for_each_row([batch](const Call& call, int64_t head, int64_t row, T* values) {
    if (std::isnan(*values) && batch.is_zeroed<T>(call, head, row))
      std::fill_n(values, batch.keys, 0);
  });
  reach(normalized);
  add_matmul(routine, scores, routine.read_as(batch.of.v, scores.type), attention.y);
}

}  // namespace

void add_attention(Routine& routine, Attention attention) {
  const Operand y = attention.y;
  if (y.type == DType::float64) return add_plain_attention<double>(routine, attention);
  if (attention.scores) return add_plain_attention<float>(routine, attention);
  if (y.size() == 0 || attention.v.size() == 0 || attention.most_keys == 0)
    return routine.copy(routine.scalar(y.type, 0), y);
  routine.write_as(
      y, DType::float32, y.strides.back() == 1 ? y.layout() : Layout{}, [&](const Operand& result) {
        attention.y = result;
        if (StreamingAttention::suits(attention))
          return routine.add("streaming attention", StreamingAttention(routine, attention));
        routine.add("attention", BlockedAttention(routine, attention));
      });
}

}  // namespace onnxrun
