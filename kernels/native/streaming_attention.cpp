#include "kernels/native/streaming_attention.h"

#include <algorithm>
#include <optional>
#include <span>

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
  /// The keys or the values of one head.
  struct Rows {
    const float* data;
    /// Its place in each row of time, where the heads alone fill those.
    std::optional<int64_t> place;

    /// The heads then prefetch the next strip in the order of its addresses. That is faster than
    /// if each prefetched its own rows.
    simd::StreamedStrip strip(int64_t first, int64_t count, int64_t stride, int64_t length) const {
      return {{data + (first * stride), count, stride, length},
              place ? (count * stride) + ((count - 1) * *place) : 0};
    }
  };

  struct Source {
    const float* query;
    Rows keys;
    Rows values;
    float* scores;
    int64_t seen;
    float total = 1;
    /// So many queries from this one on, `query_stride` apart, see the same keys and values.
    int64_t group = 1;
    int64_t query_stride = 0;
  };

  Source source_of(const Call& call, int64_t i) const {
    return {row_of<float>(call, of.q, i / rows, i % rows),
            {row_of<float>(call, of.k, i / rows, 0)},
            {row_of<float>(call, of.v, i / rows, 0)},
            call.at<float>(scores_) + (i * score_stride_),
            visible(call, i / rows, i % rows)};
  }

  static void find_groups(std::span<Source> sources) {
    for (size_t i = sources.size() - 1; i-- > 0;) {
      Source& source = sources[i];
      const Source& next = sources[i + 1];
      source.query_stride = next.query - source.query;
      if (source.keys.data == next.keys.data && source.values.data == next.values.data &&
          source.seen == next.seen && (next.group == 1 || next.query_stride == source.query_stride))
        source.group += next.group;
    }
  }

  static void find_places(std::span<Source> sources, Rows Source::* which, int64_t stride,
                          int64_t length) {
    const float* const first = (sources.front().*which).data;
    if ((sources.back().*which).data - first + length != stride) return;
    for (Source& source : sources) (source.*which).place = (source.*which).data - first;
  }

  void multiply_keys(const Source& source, int64_t first, int64_t count) const {
    const int64_t depth = of.q.shape.back();
    simd::dot_rows({source.query, source.group, source.query_stride, depth},
                   source.keys.strip(first, count, of.k.strides.back(), depth),
                   source.scores + first, score_stride_);
  }

  void weigh(const Call& call, int64_t i, Source& source) const {
    ScoreBlock block(*this, call, i / rows, i % rows, source.scores, score_stride_);
    if (block.advance(1) == 0) return;
    block.score_products();
    block.exponentiate(&source.total);
  }

  void add_values(const Source& source, int64_t first, int64_t count, float* sums) const {
    simd::accumulate_rows({source.scores + first, source.group, score_stride_, count},
                          source.values.strip(first, count, row_stride(of.v), width_), sums,
                          width_);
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
    const std::span sources(call.at<Source>(sources_), queries_);
    for (int64_t i = 0; i < queries_; ++i) sources[i] = source_of(call, i);
    find_groups(sources);
    find_places(sources, &Source::keys, of.k.strides.back(), of.q.shape.back());
    find_places(sources, &Source::values, row_stride(of.v), width_);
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

  /// Calls `body(part, query, first, count)` for each group, in runs of keys that stay cached.
  template <class Body>
  void for_each_strip(std::span<const Source> sources, const Body& body) const {
    constexpr int64_t length = 16;
    const int64_t strips = divide_up(std::ranges::max(sources, {}, &Source::seen).seen, length);
    parallel_tasks(parts_, parts_, [&](int64_t part, Worker) {
      for (int64_t strip = strips * part / parts_; strip < strips * (part + 1) / parts_; ++strip) {
        for (int64_t i = 0; i < queries_; i += sources[i].group) {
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
