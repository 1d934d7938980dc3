// clang-format off
#include "kernels/simd/simd.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/statistics.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

// Sums go in blocks of this many terms per lane, so that rounding errors do not pile up.
constexpr int64_t block_terms = 256;

/// The sum of `term(i, access)` over an array. Lanes beyond its end must give 0.
template <class Term>
HWY_INLINE double sum_of(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += block_terms * lanes) {
    V sum = all(0);
    for_each_vector(HWY_MIN(block_terms * lanes, count - begin),
                    [&](int64_t i, auto access)
                        HWY_ATTR { sum = hn::Add(sum, term(begin + i, access)); });
    total += hn::ReduceSum(tag, sum);
  }
  return total;
}

HWY_INLINE double sum(const float* x, int64_t count) {
  return sum_of(count, [&](int64_t i, auto access) HWY_ATTR { return access.load(x + i); });
}

HWY_INLINE V extreme(Binary function, V a, V b) {
  return function == Binary::maximum ? maximum(a, b) : minimum(a, b);
}

float fold(Binary function, const float* x, int64_t count) {
  if (function == Binary::add) return static_cast<float>(sum(x, count));
  V best = all(x[0]);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    best = extreme(function, best, access.load_or(best, x + i));
  });
  if (!hn::AllFalse(tag, hn::IsNaN(best))) return NAN;
  return function == Binary::maximum ? hn::ReduceMax(tag, best) : hn::ReduceMin(tag, best);
}

void fold_columns(Binary function, const float* x, int64_t rows, int64_t stride, float* y,
                  int64_t columns) {
  const auto combine = [&](V a, V b) HWY_ATTR {
    return function == Binary::add ? hn::Add(a, b) : extreme(function, a, b);
  };
  for (int64_t first = 0; first < rows; first += block_terms) {
    const int64_t last = HWY_MIN(rows, first + block_terms);
    for_each_vector(columns, [&](int64_t c, auto access) HWY_ATTR {
      V block = access.load(x + (first * stride) + c);
      for (int64_t r = first + 1; r < last; ++r)
        block = combine(block, access.load(x + (r * stride) + c));
      access.store(first == 0 ? block : combine(access.load(y + c), block), y + c);
    });
  }
}

/// A NaN may be lost here, since it poisons the sum of a softmax anyway.
HWY_INLINE V largest(const float* x, int64_t count) {
  V best = all(-INFINITY);
  for_each_vector(count, [&](int64_t i, auto access)
                             HWY_ATTR { best = hn::Max(best, access.load_or(best, x + i)); });
  return hn::MaxOfLanes(tag, best);
}

void softmax(const float* x, float* y, int64_t count) {
  const V top = largest(x, count);
  const double total = sum_of(count, [&](int64_t i, auto access) HWY_ATTR {
    const V power = flushed_exp(hn::Sub(access.load_or(all(-INFINITY), x + i), top));
    access.store(power, y + i);
    return power;
  });
  const V factor = all(1 / static_cast<float>(total));
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    access.store(hn::Mul(access.load(y + i), factor), y + i);
  });
}

void log_softmax(const float* x, float* y, int64_t count) {
  const V top = largest(x, count);
  const double total = sum_of(count, [&](int64_t i, auto access) HWY_ATTR {
    return flushed_exp(hn::Sub(access.load_or(all(-INFINITY), x + i), top));
  });
  const V logarithm = all(static_cast<float>(std::log(total)));
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    access.store(hn::Sub(hn::Sub(access.load(x + i), top), logarithm), y + i);
  });
}

Moments moments(const float* x, int64_t count) {
  const auto mean = static_cast<float>(sum(x, count) / static_cast<double>(count));
  const double deviations = sum_of(count, [&](int64_t i, auto access) HWY_ATTR {
    const V deviation = hn::Sub(access.load_or(all(mean), x + i), all(mean));
    return hn::Mul(deviation, deviation);
  });
  return {mean, static_cast<float>(deviations / static_cast<double>(count))};
}

void column_moments(const float* x, int64_t rows, int64_t columns, float* means,
                    float* deviations) {
  for_each_vector(columns, [&](int64_t c, auto access) HWY_ATTR {
    V total = all(0);
    for (int64_t r = 0; r < rows; ++r) total = hn::Add(total, access.load(x + (r * columns) + c));
    const V mean = hn::Div(total, all(static_cast<float>(rows)));
    V squares = all(0);
    for (int64_t r = 0; r < rows; ++r) {
      const V deviation = hn::Sub(access.load(x + (r * columns) + c), mean);
      squares = hn::Add(squares, hn::Mul(deviation, deviation));
    }
    access.store(mean, means + c);
    access.store(squares, deviations + c);
  });
}

void normalize(const float* x, float mean, float factor, const float* scale, const float* shift,
               float* y, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    const V standard = hn::Mul(hn::Sub(access.load(x + i), all(mean)), all(factor));
    access.store(hn::MulAdd(standard, access.load(scale + i), access.load(shift + i)), y + i);
  });
}

void normalize_plane(const float* x, float mean, float factor, float shift, float* y,
                     int64_t count) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    access.store(hn::MulAdd(hn::Sub(access.load(x + i), all(mean)), all(factor), all(shift)),
                 y + i);
  });
}

void normalize_columns(const float* x, const float* means, const float* scale, const float* shift,
                       float* y, int64_t rows, int64_t columns) {
  for_each_vector(columns, [&](int64_t c, auto access) HWY_ATTR {
    const V mean = access.load(means + c);
    const V factor = access.load(scale + c);
    const V offset = access.load(shift + c);
    for (int64_t i = c; i < rows * columns; i += columns) {
      access.store(hn::MulAdd(hn::Sub(access.load(x + i), mean), factor, offset), y + i);
    }
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(fold);
float fold(Binary function, const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(fold)(function, x, count);
}

HWY_EXPORT(fold_columns);
void fold_columns(Binary function, const float* x, int64_t rows, int64_t stride, float* y,
                  int64_t columns) {
  HWY_DYNAMIC_DISPATCH(fold_columns)(function, x, rows, stride, y, columns);
}

HWY_EXPORT(softmax);
void softmax(const float* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(softmax)(x, y, count);
}

HWY_EXPORT(log_softmax);
void log_softmax(const float* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(log_softmax)(x, y, count);
}

HWY_EXPORT(moments);
Moments moments(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(moments)(x, count); }

HWY_EXPORT(column_moments);
void column_moments(const float* x, int64_t rows, int64_t columns, float* means,
                    float* deviations) {
  HWY_DYNAMIC_DISPATCH(column_moments)(x, rows, columns, means, deviations);
}

HWY_EXPORT(normalize);
void normalize(const float* x, float mean, float factor, const float* scale, const float* shift,
               float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(normalize)(x, mean, factor, scale, shift, y, count);
}

HWY_EXPORT(normalize_plane);
void normalize_plane(const float* x, float mean, float factor, float shift, float* y,
                     int64_t count) {
  HWY_DYNAMIC_DISPATCH(normalize_plane)(x, mean, factor, shift, y, count);
}

HWY_EXPORT(normalize_columns);
void normalize_columns(const float* x, const float* means, const float* scale, const float* shift,
                       float* y, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(normalize_columns)(x, means, scale, shift, y, rows, columns);
}

}  // namespace onnxrun::simd
#endif
