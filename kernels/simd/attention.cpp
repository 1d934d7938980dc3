// clang-format off
#include "kernels/simd/attention.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/attention.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

static_assert(lanes <= most_lanes);
constexpr bool has_few_registers = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3;
constexpr int score_tile_rows = 6;

/// Calls `body(i, access)` for each vector of a row, with `last` for the last.
template <int vectors, class Access, class Body>
HWY_INLINE void for_each_column(Access last, const Body& body) {
  unrolled<vectors - 1>([&](int c) HWY_ATTR { body(c, Whole{}); });
  body(vectors - 1, last);
}

template <int height, int vectors, class Access>
HWY_INLINE void apply_term(const ScoreTerm& term, int64_t row, int64_t first, Access last,
                           V (&sums)[height][vectors]) {
  const std::byte* from = term.data + (row * term.row_bytes);
  if (term.kind == ScoreTerm::Kind::add) {
    unrolled<height>([&](int r) HWY_ATTR {
      const float* addends = reinterpret_cast<const float*>(from + (r * term.row_bytes)) + first;
      for_each_column<vectors>(last, [&](int c, auto access) HWY_ATTR {
        sums[r][c] = hn::Add(sums[r][c], access.load(addends + (c * lanes)));
      });
    });
    return;
  }
  const VInt if_zero = hn::Set(ints, term.kind == ScoreTerm::Kind::fill_if_false ? 0 : 1);
  unrolled<height>([&](int r) HWY_ATTR {
    const uint8_t* flags = reinterpret_cast<const uint8_t*>(from + (r * term.row_bytes)) + first;
    for_each_column<vectors>(last, [&](int c, auto access) HWY_ATTR {
      const VInt flag = hn::PromoteTo(ints, access.load(bytes, flags + (c * lanes)));
      const auto is_filled = hn::Eq(hn::Min(flag, hn::Set(ints, 1)), if_zero);
      sums[r][c] = hn::IfThenElse(hn::RebindMask(tag, is_filled), all(term.fill), sums[r][c]);
    });
  });
}

template <int height, int vectors>
HWY_INLINE void hide_unseen(const Scores& scores, int64_t row, int64_t first,
                            V (&sums)[height][vectors]) {
  if (scores.visible[row] < first + (vectors * lanes)) {
    unrolled<height>([&](int r) HWY_ATTR {
      const VInt seen = hn::Set(
          ints, static_cast<int32_t>(HWY_MIN(scores.visible[row + r] - first, vectors * lanes)));
      unrolled<vectors>([&](int c) HWY_ATTR {
        const auto is_seen = hn::RebindMask(tag, hn::Lt(hn::Iota(ints, c * lanes), seen));
        sums[r][c] = hn::IfThenElse(is_seen, sums[r][c], all(-INFINITY));
      });
    });
  }
}

template <int height, int vectors>
HWY_NOINLINE void score_tile(const Scores& scores, int64_t row, int64_t first, const Strip& queries,
                             const Strip& keys) {
  float* const to = scores.data + (row * scores.stride) + first;
  const int64_t stride = scores.stride;
  V sums[height][vectors];
  if (queries.data == nullptr) {
    for_each_cell<height, vectors>(
        [&](int r, int c) HWY_ATTR { sums[r][c] = load(to + (r * stride) + (c * lanes)); });
  } else {
    for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR { sums[r][c] = all(0); });
    const float* query = queries.data + (row * queries.stride);
    const float* panel = keys.data;
    for (int64_t k = 0; k < queries.length; ++k, panel += keys.stride) {
      V columns[vectors];
      unrolled<vectors>([&](int c) HWY_ATTR { columns[c] = load(panel + (c * lanes)); });
      unrolled<height>([&](int r) HWY_ATTR {
        const V x = all(query[(r * queries.stride) + k]);
        unrolled<vectors>([&](int c)
                              HWY_ATTR { sums[r][c] = hn::MulAdd(x, columns[c], sums[r][c]); });
      });
    }
  }
  const V scale = all(scores.scale);
  for_each_cell<height, vectors>([&](int r, int c)
                                     HWY_ATTR { sums[r][c] = hn::Mul(sums[r][c], scale); });
  const Part last{static_cast<size_t>(keys.length - ((vectors - 1) * lanes))};
  for (const ScoreTerm& term : scores.terms) apply_term(term, row, first, last, sums);
  hide_unseen(scores, row, first, sums);
  // A NaN may be lost in the maximum, since it poisons the row's total anyway.
  float* const tops = scores.tops + (row * most_lanes);
  unrolled<height>([&](int r) HWY_ATTR {
    V top = first == 0 ? all(-INFINITY) : load(tops + (r * most_lanes));
    unrolled<vectors>([&](int c) HWY_ATTR {
      store(sums[r][c], to + (r * stride) + (c * lanes));
      top = hn::Max(top, sums[r][c]);
    });
    store(top, tops + (r * most_lanes));
  });
}

template <int vectors>
void score_rows(const Scores& scores, int64_t first, const Strip& queries, const Strip& keys) {
  if constexpr (vectors > 1) {
    if (keys.length <= (vectors - 1) * lanes)
      return score_rows<vectors - 1>(scores, first, queries, keys);
  }
  int64_t row = 0;
  for (; row + score_tile_rows <= scores.rows; row += score_tile_rows)
    score_tile<score_tile_rows, vectors>(scores, row, first, queries, keys);
  for (; row + 2 <= scores.rows; row += 2)
    score_tile<2, vectors>(scores, row, first, queries, keys);
  if (row < scores.rows) score_tile<1, vectors>(scores, row, first, queries, keys);
}

void score(const Scores& scores, int64_t first, const Strip& queries, const Strip& keys) {
  score_rows<has_few_registers ? 2 : 4>(scores, first, queries, keys);
}

/// Like `flushed_exp`, for x up to 89. Weights need only one step of range reduction, since its
/// error is that of x. Each step is taken for all vectors in turn, so that they hide each other's
/// latency.
template <int height, int vectors>
HWY_INLINE void exponentiate_all(V (&x)[height][vectors]) {
  constexpr int count = height * vectors;
  const V log2e = all(std::numbers::log2e_v<float>);
  // Adding this rounds to an integer, and leaves that in the low bits with the exponent's bias.
  const V rounder = all(0x1.8p23F + 127);
  V biased[count];
  V mantissa[count];
  const auto step = [](V(&results)[count], const auto& function) HWY_ATTR {
    unrolled<count>([&](int i) HWY_ATTR {
      results[i] = function(i);
      pin(results[i]);
    });
  };
  V fraction[count];
  step(fraction,
       [&](int i) HWY_ATTR { return at_least(x[i / vectors][i % vectors], all(-88.0F)); });
  step(biased, [&](int i) HWY_ATTR { return hn::MulAdd(fraction[i], log2e, rounder); });
  step(fraction,
       [&](int i) HWY_ATTR { return hn::MulSub(fraction[i], log2e, hn::Sub(biased[i], rounder)); });
  // The polynomial of `Exponential`, in base 2.
  static constexpr float terms[] = {0.00132645906F, 0.00967161947F, 0.0555073508F,
                                    0.240222398F,   0.693146974F,   1};
  unrolled<5>([&](int k) HWY_ATTR {
    step(mantissa, [&](int i) HWY_ATTR {
      return hn::MulAdd(k == 0 ? all(terms[0]) : mantissa[i], fraction[i], all(terms[k + 1]));
    });
  });
  unrolled<count>([&](int i) HWY_ATTR {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), biased[i]);
    x[i / vectors][i % vectors] = hn::Mul(mantissa[i], hn::BitCast(tag, hn::ShiftLeft<23>(bits)));
  });
}

template <int height>
HWY_INLINE void exponentiate_rows(const Scores& scores, int64_t row, float* totals) {
  float* const data = scores.data + (row * scores.stride);
  const int64_t stride = scores.stride;
  const int64_t keys = scores.keys();
  V top[height];
  V total[height];
  unrolled<height>([&](int r) HWY_ATTR {
    top[r] = hn::MaxOfLanes(tag, load(scores.tops + ((row + r) * most_lanes)));
    total[r] = all(0);
  });
  for (int64_t key = 0; key < keys; key += lanes) {
    V x[height][1];
    unrolled<height>([&](int r)
                         HWY_ATTR { x[r][0] = hn::Sub(load(data + (r * stride) + key), top[r]); });
    exponentiate_all(x);
    unrolled<height>([&](int r) HWY_ATTR {
      store(x[r][0], data + (r * stride) + key);
      total[r] = hn::Add(total[r], x[r][0]);
    });
  }
  unrolled<height>([&](int r) HWY_ATTR { totals[row + r] = hn::ReduceSum(tag, total[r]); });
}

void exponentiate(const Scores& scores, float* totals) {
  int64_t row = 0;
  for (; row + 4 <= scores.rows; row += 4) exponentiate_rows<4>(scores, row, totals);
  for (; row < scores.rows; ++row) exponentiate_rows<1>(scores, row, totals);
}

int64_t narrow_rows(int64_t width) {
  if (width <= 4) return 4;
  return 2 * width <= lanes ? 8 : 0;
}

/// One query of a narrow head.
template <int width>
class NarrowRow {
 public:
  HWY_INLINE NarrowRow(const Scores& scores, const NarrowHead& head, int64_t row)
      : scores_(scores), head_(head), row_(row), total_(all(0)) {
    const float* query = head.queries.data + (row * head.queries.stride);
    unrolled<width>([&](int c) HWY_ATTR {
      query_[c] = all(c < head.queries.length ? scores.scale * query[c] : 0);
      sums_[c] = all(0);
    });
  }

  /// Takes in so many vectors of keys, of which the last may be short.
  template <int vectors, class Access>
  HWY_INLINE void weigh(int64_t key, Access last) {
    V x[1][vectors];
    unrolled<width>([&](int c) HWY_ATTR {
      const float* keys = head_.keys.data + (c * head_.keys.stride) + key;
      unrolled<vectors>([&](int i) HWY_ATTR {
        x[0][i] = hn::MulAdd(query_[c], load(keys + (i * lanes)), c == 0 ? all(0) : x[0][i]);
      });
    });
    for (const ScoreTerm& term : scores_.terms) {
      apply_term(term, row_, key, last, x);
      const uintptr_t ahead = reinterpret_cast<uintptr_t>(term.data) +
                              ((row_ + rows_ahead) * term.row_bytes) + (key * sizeof(float));
      unrolled<HWY_MAX(vectors * lanes / 16, 1)>(
          [&](int64_t line) { prefetch(ahead + (64 * line)); });
    }
    unrolled<vectors>([&](int i) HWY_ATTR { x[0][i] = at_most(x[0][i], all(89.0F)); });
    x[0][vectors - 1] = last.inside_or(all(-INFINITY), x[0][vectors - 1]);
    exponentiate_all(x);
    unrolled<vectors>([&](int i) HWY_ATTR {
      total_ = hn::Add(total_, x[0][i]);
      unrolled<width>([&](int c) HWY_ATTR {
        const V values = load(head_.values.data + (c * head_.values.stride) + key + (i * lanes));
        sums_[c] = hn::MulAdd(x[0][i], values, sums_[c]);
      });
    });
  }

  /// The last keys, which fill no more than so many vectors.
  template <int vectors>
  HWY_INLINE void weigh_rest(int64_t key, int64_t count) {
    if (count > (vectors - 1) * lanes)
      return weigh<vectors>(key, Part{static_cast<size_t>(count - ((vectors - 1) * lanes))});
    if constexpr (vectors > 1) weigh_rest<vectors - 1>(key, count);
  }

  /// False if the weights have left the range in which they are accurate.
  HWY_INLINE bool write() const {
    constexpr float least_total = 0x1p-24F;
    constexpr float most_total = 0x1p100F;
    const float total = hn::ReduceSum(tag, total_);
    const float factor = 1 / total;
    float* const y = head_.y + (row_ * head_.y_stride);
    float magnitude = 0;
    unrolled<width>([&](int c) HWY_ATTR {
      if (c < head_.values.count)
        magnitude += std::abs(y[c] = hn::ReduceSum(tag, sums_[c]) * factor);
    });
    return total >= least_total && total <= most_total && magnitude < INFINITY;
  }

 private:
  /// The terms are prefetched so far in advance.
  static constexpr int64_t rows_ahead = 3;

  const Scores& scores_;
  const NarrowHead& head_;
  int64_t row_;
  V total_;
  V query_[width];
  V sums_[width];
};

template <int width>
bool attend_rows(const Scores& scores, const NarrowHead& head) {
  // As many as the registers hold beside the query and its sums.
  constexpr int vectors = has_few_registers ? 3 : (width == 4 ? 6 : 4);
  bool is_sound = true;
  for (int64_t row = 0; row < scores.rows; ++row) {
    NarrowRow<width> query(scores, head, row);
    const int64_t keys = scores.visible[row];
    int64_t key = 0;
    for (; key + (vectors * lanes) < keys; key += vectors * lanes)
      query.template weigh<vectors>(key, Whole{});
    query.template weigh_rest<vectors>(key, keys - key);
    is_sound &= query.write();
  }
  return is_sound;
}

bool attend_narrowly(const Scores& scores, const NarrowHead& head) {
  if constexpr (lanes > 8) {
    if (head.keys.count > 4 || head.values.count > 4) return attend_rows<8>(scores, head);
  }
  return attend_rows<4>(scores, head);
}

void divide_rows(float* y, int64_t stride, int64_t rows, int64_t width, const float* totals) {
  for (int64_t row = 0; row < rows; ++row, y += stride) {
    const V factor = all(1 / totals[row]);
    for_each_vector(width, [&](int64_t i, auto access) HWY_ATTR {
      access.store(hn::Mul(access.load(y + i), factor), y + i);
    });
  }
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(score);
void score(const Scores& scores, int64_t first, const Strip& queries, const Strip& keys) {
  HWY_DYNAMIC_DISPATCH(score)(scores, first, queries, keys);
}

HWY_EXPORT(exponentiate);
void exponentiate(const Scores& scores, float* totals) {
  HWY_DYNAMIC_DISPATCH(exponentiate)(scores, totals);
}

HWY_EXPORT(narrow_rows);
int64_t narrow_rows(int64_t width) { return HWY_DYNAMIC_DISPATCH(narrow_rows)(width); }

HWY_EXPORT(attend_narrowly);
bool attend_narrowly(const Scores& scores, const NarrowHead& head) {
  return HWY_DYNAMIC_DISPATCH(attend_narrowly)(scores, head);
}

HWY_EXPORT(divide_rows);
void divide_rows(float* y, int64_t stride, int64_t rows, int64_t width, const float* totals) {
  HWY_DYNAMIC_DISPATCH(divide_rows)(y, stride, rows, width, totals);
}

}  // namespace onnxrun::simd
#endif
