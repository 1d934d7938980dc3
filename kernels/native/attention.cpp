#include "kernels/native/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/softmax.h"
#include "kernels/core/threads.h"
#include "kernels/native/attention_batch.h"
#include "kernels/native/int16_choice.h"
#include "kernels/native/matrices.h"
#include "kernels/native/streaming_attention.h"

namespace onnxrun {
namespace {

/// A few rows at a time, so that the scores never leave the cache. Only the scores may be products
/// in int16: values would share their scales with those that a mask hides.
class BlockedAttention : AttentionBatch {
 public:
  BlockedAttention(Routine& routine, Attention attention, Precision precision)
      : AttentionBatch(routine, std::move(attention), DType::float32),
        keys_(1, of.q.shape.back(), of.most_keys),
        values_(1, of.most_keys, of.y.shape.back()),
        score_stride_(round_up(of.most_keys, simd::most_lanes)),
        narrow_rows_(of.cap > 0 ? 0 : simd::narrow_rows(std::max(keys_.depth, values_.columns))),
        is_int16_(precision == Precision::int16 && narrow_rows_ == 0 &&
                  int16_scores_pay(keys_.depth, rows, keys_.columns)) {
    routine.flops = 2.0 * static_cast<double>(heads() * rows) *
                    static_cast<double>(keys_.columns * (keys_.depth + values_.columns));
    parts_ = threads_worth(routine.flops);
    buffers_ = routine.temporary(DType::float32, {parts_, buffer_size()}).place;
  }

  std::string_view name() const { return is_int16_ ? "attention int16" : "attention"; }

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
    const int64_t row = score_stride_ + (is_int16_ ? keys_.depth : 0);
    return round_up(keys_.size + values_.size + (score_block_rows * row), simd::most_lanes);
  }

  /// The top left corner of a matrix, as far as it is needed.
  static void pack(const Call& call, const Operand& operand, int64_t head,
                   const PanelLayout& layout, int64_t depth, int64_t columns, float* to) {
    const MatrixSource source{row_of<float>(call, operand, head, 0), row_stride(operand),
                              operand.strides.back()};
    for (const Panel& panel : layout.panels) {
      if (panel.column < columns) pack_panel(source, depth, panel, to + panel.offset);
    }
  }

  /// `source` has `height` rows, and a column for each key.
  simd::Strip pack_narrowly(const MatrixSource& source, int64_t height, int64_t count,
                            float* to) const {
    std::fill(to + (height * score_stride_), to + (narrow_rows_ * score_stride_), 0);
    pack_panel(source, height, {.width = count, .padded_width = score_stride_}, to);
    return {to, height, score_stride_, count};
  }

  void attend(const Call& call, int64_t head, int64_t first, int64_t count, float* buffer) const {
    const int64_t done = narrow_rows_ > 0 ? attend_narrowly(call, head, first, count, buffer) : 0;
    if (done < count) attend_by_panels(call, head, first + done, count - done, buffer);
  }

  /// Returns how many of the queries it has served.
  int64_t attend_narrowly(const Call& call, int64_t head, int64_t first, int64_t count,
                          float* buffer) const {
    const int64_t needed = visible(call, head, first + count - 1);
    if (needed == 0) return 0;
    simd::NarrowHead narrow{
        {row_of<float>(call, of.q, head, first), count, row_stride(of.q), keys_.depth},
        pack_narrowly({row_of<float>(call, of.k, head, 0), row_stride(of.k), of.k.strides.back()},
                      keys_.depth, needed, buffer),
        pack_narrowly({row_of<float>(call, of.v, head, 0), of.v.strides.back(), row_stride(of.v)},
                      values_.columns, needed, buffer + (narrow_rows_ * score_stride_)),
        row_of<float>(call, of.y, head, first),
        row_stride(of.y)};
    ScoreBlock block(*this, call, head, first, nullptr, 0);
    for (int64_t row = 0; row < count; row += score_block_rows) {
      if (row > 0) {
        narrow.queries.data += score_block_rows * narrow.queries.stride;
        narrow.y += score_block_rows * narrow.y_stride;
      }
      block.advance(std::min(score_block_rows, count - row));
      if (!simd::attend_narrowly(block.scores(), narrow)) return row;
    }
    return count;
  }

  void attend_by_panels(const Call& call, int64_t head, int64_t first, int64_t count,
                        float* scores) const {
    float* packed_keys = scores + (score_block_rows * score_stride_);
    float* packed_values = packed_keys + keys_.size;
    const int64_t needed = visible(call, head, first + count - 1);
    pack(call, of.k, head, keys_, keys_.depth, needed, packed_keys);
    for (const Panel& panel : keys_.panels) {
      float* data = packed_keys + panel.offset;
      if (is_int16_ && panel.column < needed)
        simd::columns_to_int16(data, keys_.depth, panel.padded_width, data);
    }
    if (needed > 0) pack(call, of.v, head, values_, needed, values_.columns, packed_values);

    const float* queries = row_of<float>(call, of.q, head, first);
    float* const results = row_of<float>(call, of.y, head, first);
    const int64_t y_stride = row_stride(of.y);
    ScoreBlock block(*this, call, head, first, scores, score_stride_);
    for (int64_t row = 0; row < count; row += score_block_rows) {
      const int64_t height = std::min(score_block_rows, count - row);
      const int64_t seen = block.advance(height);
      float* const y = results + (row * y_stride);
      if (seen == 0) {
        for (int64_t i = 0; i < height; ++i) std::fill_n(y + (i * y_stride), values_.columns, 0);
        continue;
      }
      const simd::Strip few{queries + (row * row_stride(of.q)), height, row_stride(of.q),
                            keys_.depth};
      is_int16_ ? score_in_int16(block, few, packed_keys, packed_values + values_.size)
                : block.score(few, keys_, packed_keys);
      std::array<float, score_block_rows> totals;
      block.exponentiate(totals.data());
      for (const Panel& panel : values_.panels) {
        simd::multiply({.x = scores,
                        .y = y + panel.column,
                        .count = height,
                        .x_stride = score_stride_,
                        .y_stride = y_stride,
                        .length = seen},
                       packed_values + panel.offset, panel.width, {});
      }
      simd::divide_rows(y, y_stride, height, values_.columns, totals.data());
    }
  }

  void score_in_int16(const ScoreBlock& block, const simd::Strip& queries, const float* panels,
                      float* converted) const {
    simd::rows_to_int16(queries, converted, queries.length);
    for (const Panel& panel : keys_.panels) {
      if (panel.column >= block.scores().keys()) break;
      simd::multiply_int16({.x = converted,
                            .y = block.scores().data + panel.column,
                            .count = queries.count,
                            .x_stride = queries.length,
                            .y_stride = score_stride_,
                            .length = queries.length},
                           panels + panel.offset, panel.padded_width, {});
    }
    block.score_products();
  }

  PanelLayout keys_;
  PanelLayout values_;
  int64_t score_stride_;
  /// 0 unless the heads are narrow. Their keys and values then take the place of a block's scores.
  int64_t narrow_rows_;
  bool is_int16_;
  int64_t parts_;
  Place buffers_;
};

/// Step by step, over all the scores at once.
template <class T>
void add_plain_attention(Routine& routine, const Attention& attention) {
  using enum Attention::Stage;
  const AttentionBatch batch(routine, attention, dtype_of<T>);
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

void add_attention(Routine& routine, Attention attention, Precision precision) {
  const Operand y = attention.y;
  if (y.type == DType::float64) return add_plain_attention<double>(routine, attention);
  if (attention.scores) return add_plain_attention<float>(routine, attention);
  if (y.size() == 0 || attention.v.size() == 0 || attention.most_keys == 0)
    return routine.copy(routine.scalar(y.type, 0), y);
  routine.write_as(y, DType::float32, y.strides.back() == 1 ? y.layout() : Layout{},
                   [&](const Operand& result) {
                     attention.y = result;
                     if (suits_streaming(attention))
                       return add_streaming_attention(routine, attention);
                     const BlockedAttention blocked(routine, attention, precision);
                     routine.add(blocked.name(), blocked);
                   });
}

}  // namespace onnxrun
