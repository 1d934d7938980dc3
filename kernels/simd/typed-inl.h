// Helpers for loops that are written once for several types. Highway includes it once per target.
#if defined(ONNXRUN_SIMD_TYPED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXRUN_SIMD_TYPED_INL_H
#undef ONNXRUN_SIMD_TYPED_INL_H
#else
#define ONNXRUN_SIMD_TYPED_INL_H
#endif

#include "kernels/simd/functions.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {

template <class T>
inline constexpr hn::ScalableTag<T> tag_of;
template <class T>
inline constexpr auto lanes_of = static_cast<int64_t>(hn::MaxLanes(tag_of<T>));
template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;

/// As `for_each_vector`, for elements of type T.
template <class T, class Body>
HWY_INLINE void for_each_vector_of(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes_of<T> <= count; i += lanes_of<T>) body(i, Whole{});
  if (i < count) body(i, Part{static_cast<size_t>(count - i)});
}

/// The larger or the smaller of each pair. A NaN wins.
template <bool largest, class Vector>
HWY_INLINE Vector extreme_of(Vector a, Vector b) {
  const Vector chosen = largest ? hn::Max(b, a) : hn::Min(b, a);
  if constexpr (!hwy::IsFloat<hn::TFromV<Vector>>()) {
    return chosen;
  } else if constexpr (HWY_ARCH_X86) {
    return hn::IfThenElse(hn::IsNaN(b), b, chosen);  // x86 returns `a` when they are unordered.
  } else {
    return hn::IfThenElse(hn::IsNaN(b), b, hn::IfThenElse(hn::IsNaN(a), a, chosen));
  }
}

/// For add, subtract, multiply, minimum and maximum.
template <Binary function, class Vector>
HWY_INLINE Vector combine(Vector a, Vector b) {
  if constexpr (function == Binary::add) {
    return hn::Add(a, b);
  } else if constexpr (function == Binary::subtract) {
    return hn::Sub(a, b);
  } else if constexpr (function == Binary::multiply) {
    return hn::Mul(a, b);
  } else {
    return extreme_of<function == Binary::maximum>(a, b);
  }
}

}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
