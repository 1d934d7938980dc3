// What the implementations of attention share: finding a head's operands, and weighing its scores.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "graph/core/types.h"
#include "kernels/native/attention.h"
#include "kernels/native/panels.h"
#include "kernels/simd/simd.h"

namespace onnxrun {

inline constexpr int64_t score_block_rows = 24;

/// The operands of an attention, broadcast to one batch. A head is an index into that batch.
class AttentionBatch {
 public:
  AttentionBatch(Routine& routine, Attention attention, DType type)
      : of(std::move(attention)),
        rank(of.y.rank() - 2),
        rows(of.y.shape[rank]),
        keys(of.v.shape[of.v.rank() - 2]) {
    const auto typed = [&](const Operand& operand) {
      return operand.type == type ? operand : routine.read_as(operand, type);
    };
    const auto with_dense_rows = [&](const Operand& operand, int64_t columns, DType wanted) {
      Shape shape = operand.rank() > 0 ? operand.shape : Shape{1};
      shape.back() = columns;
      const Operand full = operand.broadcast_to(shape);
      return full.strides.back() == 1 && full.type == wanted ? full : routine.read_as(full, wanted);
    };
    const int64_t depth = of.q.shape.back();
    of.most_keys = std::min(of.most_keys, keys);
    of.q = matrices(with_dense_rows(of.q, depth, type), rows, depth);
    of.k = matrices(typed(of.k), depth, keys);
    of.v = matrices(typed(of.v), keys, of.y.shape.back());
    if (of.mask) of.terms = {{*of.mask, {of.y.shape.begin(), of.y.shape.end() - 2}}};
    for (auto& [values, batch, kind, fill] : of.terms) {
      Shape shape = batch;
      shape.insert(shape.end(), {rows, of.most_keys});
      values = with_dense_rows(values, of.most_keys,
                               kind == simd::ScoreTerm::Kind::add ? type : DType::boolean)
                   .broadcast_to(shape);
    }
    if (of.mask) of.mask = of.terms[0].values;
    if (of.lengths) of.lengths = matrices(*of.lengths, 1, 1);
    if (of.causal_offsets) of.causal_offsets = matrices(*of.causal_offsets, 1, 1);
  }

  int64_t heads() const { return of.y.size(0, rank); }

  static int64_t row_stride(const Operand& operand) { return operand.strides[operand.rank() - 2]; }

  template <class T>
  static T* row_of(const Call& call, const Operand& operand, int64_t head, int64_t row) {
    int64_t offset = row * row_stride(operand);
    for (size_t axis = operand.rank() - 2; axis-- > 0; head /= operand.shape[axis])
      offset += head % operand.shape[axis] * operand.strides[axis];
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

  Attention of;
  size_t rank;
  int64_t rows;
  int64_t keys;

 private:
  Operand matrices(const Operand& operand, int64_t height, int64_t width) const {
    const bool is_complete = operand.rank() >= 2 && operand.size(0, operand.rank() - 2) == heads();
    const Shape& whole = is_complete ? operand.shape : of.y.shape;
    Shape shape(whole.begin(), whole.end() - 2);
    shape.insert(shape.end(), {height, width});
    return operand.broadcast_to(shape);
  }
};

/// The float32 scores of a few queries of one head. It moves down that head's queries.
class ScoreBlock {
 public:
  ScoreBlock(const AttentionBatch& batch, const Call& call, int64_t head, int64_t first,
             float* memory, int64_t stride)
      : batch_(batch),
        call_(call),
        head_(head),
        first_(first),
        scores_{.data = memory,
                .stride = stride,
                .rows = 0,
                .visible = visible_.data(),
                .tops = tops_.data(),
                .scale = static_cast<float>(batch.of.cap > 0 ? batch.of.cap : batch.of.scale),
                .terms = std::span(terms_).first(batch.of.terms.size())} {
    for (size_t i = 0; const auto& [values, shape, kind, fill] : batch.of.terms) {
      const void* data = AttentionBatch::row_of<bool>(call, values, head, first);
      if (values.type != DType::boolean)
        data = AttentionBatch::row_of<float>(call, values, head, first);
      terms_.at(i++) = {
          kind, fill, static_cast<const std::byte*>(data),
          AttentionBatch::row_stride(values) * static_cast<int64_t>(size_of(values.type))};
    }
  }
  ScoreBlock(const ScoreBlock&) = delete;
  ScoreBlock& operator=(const ScoreBlock&) = delete;
  ~ScoreBlock() = default;

  /// Turns to the next `rows` queries, and gives the most keys that they see.
  int64_t advance(int64_t rows) {
    first_ += scores_.rows;
    for (simd::ScoreTerm& term : terms_) term.data += scores_.rows * term.row_bytes;
    scores_.rows = rows;
    for (int64_t i = 0; i < rows; ++i) visible_[i] = batch_.visible(call_, head_, first_ + i);
    return scores_.keys();
  }

  void score(const simd::Strip& queries, const PanelLayout& layout, const float* keys) const {
    const bool is_capped = batch_.of.cap > 0;
    simd::Scores raw = scores_;
    if (is_capped) std::tie(raw.scale, raw.terms) = std::tuple(1.0F, raw.terms.first(0));
    for (const Panel& panel : layout.panels) {
      const int64_t width = std::min(panel.width, scores_.keys() - panel.column);
      if (width <= 0) break;
      simd::score(raw, panel.column, queries,
                  {keys + panel.offset, layout.depth, panel.padded_width, width});
    }
    if (is_capped) score_products();
  }

  /// For a block that already holds the products of its queries and keys.
  void score_products() const {
    const Attention& of = batch_.of;
    const int64_t keys = scores_.keys();
    if (of.cap > 0) {
      for (const Unary& step : {Unary{Unary::Kind::affine, static_cast<float>(of.scale / of.cap)},
                                Unary{Unary::Kind::tanh}})
        simd::unary(step, scores_.data, scores_.data, keys, scores_.rows, scores_.stride);
    }
    const int64_t step = simd::registers().panel_width;
    for (int64_t key = 0; key < keys; key += step)
      simd::score(scores_, key, {}, {.length = std::min(step, keys - key)});
  }

  /// Turns the scores into weights, by whose `totals` the results are then to be divided.
  void exponentiate(float* totals) const {
    simd::exponentiate(scores_, totals);
    for (int64_t i = 0; i < scores_.rows; ++i) {
      if (!is_zeroed(i, totals[i])) continue;
      std::fill_n(scores_.data + (i * scores_.stride), scores_.keys(), 0);
      totals[i] = 1;
    }
  }

  const simd::Scores& scores() const { return scores_; }

 private:
  bool is_zeroed(int64_t i, float total) const {
    return std::isnan(total) &&
           (visible_[i] == 0 || batch_.is_zeroed<float>(call_, head_, first_ + i));
  }

  const AttentionBatch& batch_;
  const Call& call_;
  int64_t head_;
  int64_t first_;
  alignas(64) std::array<float, score_block_rows * simd::most_lanes> tops_;
  std::array<int64_t, score_block_rows> visible_;
  std::array<simd::ScoreTerm, Attention::most_terms> terms_;
  simd::Scores scores_;
};

}  // namespace onnxrun
