#include "kernels/native/streaming_attention.h"

#include <algorithm>

#include "kernels/core/threads.h"
#include "kernels/native/attention_batch.h"

namespace onnxrun {
namespace {

/// It goes through the keys and then the values in order of time, which is how a cache that grows
/// has them in memory.
class StreamingAttention : AttentionBatch {
 public:
  StreamingAttention(Routine& routine, Attention attention)
      : AttentionBatch(routine, std::move(attention), DType::float32),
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
    // Where each head lies in one piece, going query by query reads the memory in order.
    const bool has_many_whole_heads = of.k.strides.back() == of.q.shape.back() &&
                                      queries_ >= 4 * parts_ &&
                                      of.most_keys * width_ <= cached_floats;
    of.most_keys <= few_keys || has_many_whole_heads ? attend_by_query(call)
                                                     : attend_by_strip(call);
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

}  // namespace

bool suits_streaming(const Attention& attention) {
  constexpr int64_t most_streamed_rows = 3;
  const Operand& k = attention.k;
  return attention.y.shape[attention.y.rank() - 2] <= most_streamed_rows &&
         k.strides[k.rank() - 2] == 1 && attention.v.strides.back() == 1 &&
         k.type == DType::float32 && attention.v.type == DType::float32;
}

void add_streaming_attention(Routine& routine, const Attention& attention) {
  routine.add("streaming attention", StreamingAttention(routine, attention));
}

}  // namespace onnxrun
