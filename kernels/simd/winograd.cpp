// clang-format off
#include "kernels/simd/winograd.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// Calls `body` with the scheme's number as a constant, so that its matrices are constants too.
template <size_t number = 0, class Body>
HWY_INLINE void visit(const Scheme& scheme, const Body& body) {
  if (&scheme == &schemes[number]) return body.template operator()<number>();
  if constexpr (number + 1 < schemes.size()) visit<number + 1>(scheme, body);
}

/// The sum of factors[i] * terms[i]. Factors of 0 cost nothing, and nor does a last one of 1.
template <int count>
HWY_INLINE V dot(const std::array<float, Scheme::largest>& factors, const V (&terms)[count]) {
  V sum = all(0);
  bool is_empty = true;
  unrolled<count>([&](int back) HWY_ATTR {
    const int i = count - 1 - back;
    if (factors[i] == 0) return;
    if (is_empty) {
      sum = factors[i] == 1 ? terms[i] : hn::Mul(terms[i], all(factors[i]));
    } else {
      sum = factors[i] == 1 ? hn::Add(sum, terms[i]) : hn::MulAdd(terms[i], all(factors[i]), sum);
    }
    is_empty = false;
  });
  return sum;
}

template <size_t number>
HWY_NOINLINE HWY_FLATTEN void spread_by(const float* const* from, float* to, int64_t stride,
                                        Runs runs) {
  constexpr int span = schemes[number].span;
  const float* sources[span];
  unrolled<span>([&](int i) { sources[i] = from[i]; });
  for (int64_t place = 0; place < runs.count; ++place, to += runs.to_step) {
    for_each_vector(runs.length, [&](int64_t at, auto access) HWY_ATTR {
      V x[span];
      unrolled<span>(
          [&](int i) HWY_ATTR { x[i] = access.load(sources[i] + (place * runs.from_step) + at); });
      unrolled<schemes[number].points>([&](int i) HWY_ATTR {
        access.store(dot(schemes[number].input[i], x), to + (i * stride) + at);
      });
    });
  }
}

template <size_t number, bool has_epilogue>
HWY_NOINLINE HWY_FLATTEN void collect_by(const float* from, int64_t stride, Results results,
                                         Runs runs, Epilogue epilogue) {
  constexpr int points = schemes[number].points;
  for (int64_t place = 0; place < runs.count; ++place, from += runs.from_step) {
    for_each_vector(runs.length, [&](int64_t at, auto access) HWY_ATTR {
      V products[points];
      unrolled<points>([&](int i)
                           HWY_ATTR { products[i] = access.load(from + (i * stride) + at); });
      unrolled<schemes[number].tile>([&](int i) HWY_ATTR {
        if (i >= results.count) return;
        const int64_t offset = (place * runs.to_step) + (i * results.stride) + at;
        const V y = dot(schemes[number].output[i], products);
        access.store(has_epilogue ? with_epilogue(y, epilogue, at, offset, access) : y,
                     results.y + offset);
      });
    });
  }
}

void spread(const Scheme& scheme, const float* const* from, float* to, int64_t stride,
            const Runs& runs) {
  visit(scheme, [&]<size_t number>() HWY_ATTR { spread_by<number>(from, to, stride, runs); });
}

void collect(const Scheme& scheme, const float* from, int64_t stride, const Results& results,
             const Runs& runs, const Epilogue& epilogue) {
  visit(scheme, [&]<size_t number>() HWY_ATTR {
    if (epilogue == Epilogue{}) return collect_by<number, false>(from, stride, results, runs, {});
    collect_by<number, true>(from, stride, results, runs, epilogue);
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(spread);
void spread(const Scheme& scheme, const float* const* from, float* to, int64_t stride,
            const Runs& runs) {
  HWY_DYNAMIC_DISPATCH(spread)(scheme, from, to, stride, runs);
}

HWY_EXPORT(collect);
void collect(const Scheme& scheme, const float* from, int64_t stride, const Results& results,
             const Runs& runs, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(collect)(scheme, from, stride, results, runs, epilogue);
}

}  // namespace onnxrun::simd
#endif
