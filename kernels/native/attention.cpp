#include "kernels/native/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>

#include "graph/core/types.h"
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
  ScoreBlock(const Batch& batch, const Call& call, int64_t head, int64_t first, float* memory,
             int64_t stride)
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
      const void* data = Batch::row_of<bool>(call, values, head, first);
      if (values.type != DType::boolean) data = Batch::row_of<float>(call, values, head, first);
      terms_.at(i++) = {kind, fill, static_cast<const std::byte*>(data),
                        Batch::row_stride(values) * static_cast<int64_t>(size_of(values.type))};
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

  const Batch& batch_;
  const Call& call_;
  int64_t head_;
  int64_t first_;
  alignas(64) std::array<float, block_rows * simd::most_lanes> tops_;
  std::array<int64_t, block_rows> visible_;
  std::array<simd::ScoreTerm, Attention::most_terms> terms_;
  simd::Scores scores_;
};

/// In float32, a few rows at a time, so that the scores never leave the cache.
class BlockedAttention : Batch {
 public:
  BlockedAttention(Routine& routine, Attention attention)
      : Batch(routine, std::move(attention), DType::float32),
        keys_(1, of.q.shape.back(), of.most_keys),
        values_(1, of.most_keys, of.y.shape.back()),
        score_stride_(round_up(of.most_keys, simd::most_lanes)),
        narrow_rows_(of.cap > 0 ? 0 : simd::narrow_rows(std::max(keys_.depth, values_.columns))) {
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
    return round_up(keys_.size + values_.size + (block_rows * score_stride_), simd::most_lanes);
  }

  /// A head's rows lie far apart, and often in another core's cache, so the CPU foresees none.
  static void prefetch_rows(const Call& call, const Operand& operand, int64_t head, int64_t first,
                            int64_t count) {
    if (operand.strides.back() != 1 || count <= 0) return;
    const auto* rows = row_of<float>(call, operand, head, first);
    const int64_t stride = row_stride(operand);
    const int64_t width = operand.shape.back();
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = 0; i < width; i += simd::most_lanes)
        __builtin_prefetch(rows + (row * stride) + i, 0, 2);
    }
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
    for (int64_t row = 0; row < count; row += block_rows) {
      if (row > 0) {
        narrow.queries.data += block_rows * narrow.queries.stride;
        narrow.y += block_rows * narrow.y_stride;
      }
      block.advance(std::min(block_rows, count - row));
      if (!simd::attend_narrowly(block.scores(), narrow)) return row;
    }
    return count;
  }

  void attend_by_panels(const Call& call, int64_t head, int64_t first, int64_t count,
                        float* scores) const {
    float* packed_keys = scores + (block_rows * score_stride_);
    float* packed_values = packed_keys + keys_.size;
    const int64_t needed = visible(call, head, first + count - 1);
    prefetch_rows(call, of.q, head, first, std::min(block_rows, count));
    pack(call, of.k, head, keys_, keys_.depth, needed, packed_keys);
    if (needed > 0) pack(call, of.v, head, values_, needed, values_.columns, packed_values);

    const float* queries = row_of<float>(call, of.q, head, first);
    float* const results = row_of<float>(call, of.y, head, first);
    const int64_t y_stride = row_stride(of.y);
    ScoreBlock block(*this, call, head, first, scores, score_stride_);
    for (int64_t row = 0; row < count; row += block_rows) {
      const int64_t height = std::min(block_rows, count - row);
      const int64_t seen = block.advance(height);
      float* const y = results + (row * y_stride);
      if (seen == 0) {
        for (int64_t i = 0; i < height; ++i) std::fill_n(y + (i * y_stride), values_.columns, 0);
        continue;
      }
      prefetch_rows(call, of.q, head, first + row + height,
                    std::min(block_rows, count - row - height));
      prefetch_rows(call, of.y, head, first + row, height);
      block.score({queries + (row * row_stride(of.q)), height, row_stride(of.q), keys_.depth},
                  keys_, packed_keys);
      std::array<float, block_rows> totals;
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

  PanelLayout keys_;
  PanelLayout values_;
  int64_t score_stride_;
  /// 0 unless the heads are narrow. Their keys and values then take the place of a block's scores.
  int64_t narrow_rows_;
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
        score_stride_(round_up(of.most_keys, simd::most_lanes)) {
    routine.flops = 2.0 * static_cast<double>(queries_ * of.most_keys) *
                    static_cast<double>(of.q.shape.back() + width_);
    parts_ = threads_worth(routine.flops);
    scores_ = routine.temporary(DType::float32, {queries_, score_stride_}).place;
    sums_ = routine.temporary(DType::float32, {parts_, queries_, width_}).place;
    sources_ = routine.temporary(DType::uint8, {queries_, sizeof(Source)}).place;
  }

  void operator()(const Call& call) const {
    // So few keys stay cached in any order, and are too few to be shared out.
    constexpr int64_t few_keys = 64;
    of.most_keys <= few_keys ? attend_by_query(call) : attend_by_strip(call);
  }

 private:
  struct Source {
    const float* query;
    const float* keys;
    const float* values;
    float* scores;
    int64_t seen;
    float total = 1;
  };

  Source source_of(const Call& call, int64_t i) const {
    return {row_of<float>(call, of.q, i / rows, i % rows), row_of<float>(call, of.k, i / rows, 0),
            row_of<float>(call, of.v, i / rows, 0), call.at<float>(scores_) + (i * score_stride_),
            visible(call, i / rows, i % rows)};
  }

  void multiply_keys(const Source& source, int64_t first, int64_t count) const {
    const int64_t stride = of.k.strides.back();
    simd::dot_rows(source.query, {source.keys + (first * stride), count, stride, of.q.shape.back()},
                   source.scores + first);
  }

  void weigh(const Call& call, int64_t i, Source& source) const {
    ScoreBlock block(*this, call, i / rows, i % rows, source.scores, score_stride_);
    if (block.advance(1) == 0) return;
    block.score_products();
    block.exponentiate(&source.total);
  }

  void add_values(const Source& source, int64_t first, int64_t count, float* sums) const {
    const int64_t stride = row_stride(of.v);
    simd::accumulate_rows(source.scores + first,
                          {source.values + (first * stride), count, stride, width_}, sums);
  }

  void attend_by_query(const Call& call) const {
    parallel_tasks(parts_, parts_, [&](int64_t part, Worker) {
      for (int64_t i = queries_ * part / parts_; i < queries_ * (part + 1) / parts_; ++i) {
        Source source = source_of(call, i);
        auto* const y = row_of<float>(call, of.y, i / rows, i % rows);
        std::fill_n(y, width_, 0);
        if (source.seen == 0) continue;
        multiply_keys(source, 0, source.seen);
        weigh(call, i, source);
        add_values(source, 0, source.seen, y);
        simd::divide_rows(y, 0, 1, width_, &source.total);
      }
    });
  }

  void attend_by_strip(const Call& call) const {
    auto* const sources = call.at<Source>(sources_);
    for (int64_t i = 0; i < queries_; ++i) sources[i] = source_of(call, i);
    for_each_strip(sources, [&](int64_t, int64_t i, int64_t first, int64_t count) {
      multiply_keys(sources[i], first, count);
    });
    parallel_for(queries_, 2 * of.most_keys, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) weigh(call, i, sources[i]);
    });

    auto* const sums = call.at<float>(sums_);
    std::fill_n(sums, parts_ * queries_ * width_, 0);
    for_each_strip(sources, [&](int64_t part, int64_t i, int64_t first, int64_t count) {
      add_values(sources[i], first, count, sums + (((part * queries_) + i) * width_));
    });
    for (int64_t i = 0; i < queries_; ++i) {
      auto* const y = row_of<float>(call, of.y, i / rows, i % rows);
      simd::fold_columns(Binary::add, sums + (i * width_), parts_, queries_ * width_, y, width_);
      simd::divide_rows(y, 0, 1, width_, &sources[i].total);
    }
  }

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
