// clang-format off
#include "kernels/simd/channels.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/channels.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// Calls `body(column, offset, rows, access)` for each vector of a period, and of a short last one.
/// The vector recurs `rows` times from `offset` on.
template <class Body>
HWY_INLINE void for_each_column(int64_t count, int64_t period, const Body& body) {
  const int64_t rows = count / period;
  for_each_vector(rows > 0 ? period : 0, [&](int64_t column, auto access)
                                             HWY_ATTR { body(column, column, rows, access); });
  for_each_vector(count % period, [&](int64_t column, auto access) HWY_ATTR {
    body(column, (rows * period) + column, 1, access);
  });
}

/// In several chains, since each addition waits for the last.
template <class Term>
HWY_INLINE V sum_of_rows(int64_t rows, const Term& term) {
  V sums[4] = {all(0), all(0), all(0), all(0)};
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4)
    unrolled<4>([&](int i) HWY_ATTR { sums[i] = hn::Add(sums[i], term(row + i)); });
  for (; row < rows; ++row) sums[0] = hn::Add(sums[0], term(row));
  return hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
}

void accumulate_moments(const float* x, int64_t count, int64_t period, float* moments) {
  for_each_column(
      count, period, [&](int64_t column, int64_t offset, int64_t rows, auto access) HWY_ATTR {
        const auto at = [&](int64_t row)
                            HWY_ATTR { return access.load(x + offset + (row * period)); };
        const V added = all(static_cast<float>(rows));
        const V mean = hn::Div(sum_of_rows(rows, at), added);
        const V squares = sum_of_rows(rows, [&](int64_t row) HWY_ATTR {
          const V deviation = hn::Sub(at(row), mean);
          return hn::Mul(deviation, deviation);
        });
        // Chan's update, in which a large mean cancels nothing.
        float* counts = moments + column;
        float* means = counts + period;
        float* sums = means + period;
        const V before = access.load(counts);
        const V after = hn::Add(before, added);
        const V gap = hn::Sub(mean, access.load(means));
        const V shift = hn::Mul(gap, hn::Div(added, after));
        access.store(after, counts);
        access.store(hn::Add(access.load(means), shift), means);
        access.store(hn::MulAdd(hn::Mul(gap, before), shift, hn::Add(access.load(sums), squares)),
                     sums);
      });
}

void normalize_channels(const float* x, int64_t count, int64_t period, const float* table,
                        Rectifier rectifier, float* y) {
  for_each_column(
      count, period, [=](int64_t column, int64_t offset, int64_t rows, auto access) HWY_ATTR {
        const V mean = access.load(table + column);
        const V factor = access.load(table + period + column);
        const V shift = access.load(table + (2 * period) + column);
        for (int64_t i = offset; i < offset + (rows * period); i += period) {
          const V value = hn::MulAdd(hn::Sub(access.load(x + i), mean), factor, shift);
          access.store(at_least(prelu(value, all(rectifier.slope)), all(rectifier.low)), y + i);
        }
      });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(accumulate_moments);
void accumulate_moments(const float* x, int64_t count, int64_t period, float* moments) {
  HWY_DYNAMIC_DISPATCH(accumulate_moments)(x, count, period, moments);
}

HWY_EXPORT(normalize_channels);
void normalize_channels(const float* x, int64_t count, int64_t period, const float* table,
                        Rectifier rectifier, float* y) {
  HWY_DYNAMIC_DISPATCH(normalize_channels)(x, count, period, table, rectifier, y);
}

}  // namespace onnxrun::simd
#endif
