// clang-format off
#include "kernels/simd/casts.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/casts.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

void widen_halves(const void* from, void* to, int64_t count) {
  const hn::Rebind<uint16_t, Floats> words;
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const auto bits = access.load(words, static_cast<const uint16_t*>(from) + i);
    const V wide = hn::PromoteTo(tag, hn::BitCast(halves, bits));
    // Without an instruction for it, Highway takes infinity and NaN for numbers from 65536 on.
    const V exponent = hn::IfThenElseZero(hn::Ge(hn::Abs(wide), all(65536)), all(INFINITY));
    access.store(hn::Or(wide, exponent), static_cast<float*>(to) + i);
  });
}

void narrow_to_halves(const void* from, void* to, int64_t count) {
  const hn::Rebind<uint16_t, Floats> words;
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const auto rounded = hn::DemoteTo(halves, access.load(static_cast<const float*>(from) + i));
    access.store(hn::BitCast(words, rounded), words, static_cast<uint16_t*>(to) + i);
  });
}

template <class T>
HWY_INLINE bool all_fit_int32(const T* x, int64_t count) {
  auto fit = hn::FirstN(tag_of<T>, lanes_of<T>);
  for_each_vector_of<T>(count, [&](int64_t i, auto access) HWY_ATTR {
    fit = hn::And(fit, hn::Lt(hn::Abs(access.load(tag_of<T>, x + i)), hn::Set(tag_of<T>, 0x1p31)));
  });
  return hn::AllTrue(tag_of<T>, fit);
}

/// The compiler vectorises these loops for each target.
template <class From, class To>
void cast(const void* from, void* to, int64_t count) {
  const auto* x = static_cast<const From*>(from);
  auto* y = static_cast<To*>(to);
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    if (all_fit_int32(x, count)) {
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<To>(static_cast<int32_t>(x[i]));
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) y[i] = convert<To>(x[i]);
}

Cast cast_between(DType from, DType to) {
  if (from == DType::float16 && to == DType::float32) return widen_halves;
  if (from == DType::float32 && to == DType::float16) return narrow_to_halves;
  return visit(from, [&]<class From>(From) {
    return visit(to, []<class To>(To) -> Cast {
      if constexpr (has_cast<From, To>) return cast<From, To>;
      return nullptr;
    });
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(cast_between);
Cast cast_between(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(cast_between)(from, to); }

}  // namespace onnxrun::simd
#endif
