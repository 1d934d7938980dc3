// clang-format off
#include "kernels/simd/simd.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/statistics.cpp"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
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
  // The largest terms are 1, next to which the others would lose their digits.
  size_t ones = 0;
  const double rest = sum_of(count, [&](int64_t i, auto access) HWY_ATTR {
    const V shifted = hn::Sub(access.load_or(all(-INFINITY), x + i), top);
    const auto is_top = hn::Eq(shifted, all(0));
    ones += hn::CountTrue(tag, is_top);
    return hn::IfThenZeroElse(is_top, flushed_exp(shifted));
  });
  const V logarithm = all(static_cast<float>(std::log1p(static_cast<double>(ones) - 1 + rest)));
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    access.store(hn::Sub(hn::Sub(access.load(x + i), top), logarithm), y + i);
  });
}

void softmax_columns(const float* x, float* y, int64_t rows, int64_t stride, int64_t columns,
                     bool takes_log) {
  for_each_vector(columns, [=](int64_t c, auto access) HWY_ATTR {
    const int64_t end = c + (rows * stride);
    V top = all(-INFINITY);
    for (int64_t i = c; i < end; i += stride) top = hn::Max(top, access.load(x + i));
    V total = all(0);
    V ties = all(-1);
    for (int64_t i = c; i < end; i += stride) {
      const V shifted = hn::Sub(access.load(x + i), top);
      const V power = flushed_exp(shifted);
      access.store(takes_log ? shifted : power, y + i);
      const auto is_apart = hn::Eq(shifted, all(takes_log ? 0 : NAN));
      total = hn::Add(total, hn::IfThenZeroElse(is_apart, power));
      ties = hn::Add(ties, hn::IfThenElseZero(is_apart, all(1)));
    }
    // Highway's logarithm does not keep a NaN.
    const V scale =
        takes_log ? hn::IfThenElse(hn::IsNaN(total), total, hn::Log1p(tag, hn::Add(ties, total)))
                  : hn::Div(all(1), total);
    for (int64_t i = c; i < end; i += stride) {
      const V value = access.load(y + i);
      access.store(takes_log ? hn::Sub(value, scale) : hn::Mul(value, scale), y + i);
    }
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

/// The next product of a 4-bit decoder rounds to int8, where the last bit here decides ties. So the
/// terms are added in eight lanes on any wider CPU too, as ONNX Runtime adds them.
float mean_square(const float* x, int64_t count) {
  constexpr hn::CappedTag<float, 8> few;
  constexpr int64_t width = hn::MaxLanes(few);
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += 4 * block_terms * width) {
    auto sum = hn::Zero(few);
    for (int64_t i = begin; i < HWY_MIN(begin + (4 * block_terms * width), count); i += width) {
      const auto terms =
          i + width <= count ? hn::LoadU(few, x + i) : hn::LoadN(few, x + i, count - i);
      sum = hn::MulAdd(terms, terms, sum);
    }
    HWY_ALIGN float parts[width];
    hn::Store(sum, few, parts);
    for (int64_t half = width / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) parts[i] += parts[half + i];
    }
    total += parts[0];
  }
  return static_cast<float>(total / static_cast<double>(count));
}

void normalize(const float* x, float mean, float factor, const float* scale, const float* shift,
               float* y, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    const V standard = hn::Mul(hn::Sub(access.load(x + i), all(mean)), all(factor));
    access.store(hn::MulAdd(standard, access.load(scale + i), access.load(shift + i)), y + i);
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(softmax);
void softmax(const float* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(softmax)(x, y, count);
}

HWY_EXPORT(log_softmax);
void log_softmax(const float* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(log_softmax)(x, y, count);
}

HWY_EXPORT(softmax_columns);
void softmax_columns(const float* x, float* y, int64_t rows, int64_t stride, int64_t columns,
                     bool takes_log) {
  HWY_DYNAMIC_DISPATCH(softmax_columns)(x, y, rows, stride, columns, takes_log);
}

HWY_EXPORT(moments);
Moments moments(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(moments)(x, count); }

HWY_EXPORT(mean_square);
float mean_square(const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(mean_square)(x, count);
}

HWY_EXPORT(normalize);
void normalize(const float* x, float mean, float factor, const float* scale, const float* shift,
               float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(normalize)(x, mean, factor, scale, shift, y, count);
}

}  // namespace onnxrun::simd
#endif
