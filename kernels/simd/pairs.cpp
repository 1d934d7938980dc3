// clang-format off
#include "kernels/simd/pairs.h"
#include <functional>
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/pairs.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// The compiler vectorises this loop for each target.
template <class T, class Test>
void compare(const void* const* inputs, void* output, int64_t count) {
  const auto* a = static_cast<const T*>(inputs[0]);
  const auto* b = static_cast<const T*>(inputs[1]);
  for (int64_t i = 0; i < count; ++i) static_cast<bool*>(output)[i] = Test()(a[i], b[i]);
}

template <class T>
PairLoop comparison_of(Comparison comparison) {
  switch (comparison) {
    case Comparison::equal: return compare<T, std::equal_to<>>;
    case Comparison::less: return compare<T, std::less<>>;
    case Comparison::less_or_equal: return compare<T, std::less_equal<>>;
    case Comparison::greater: return compare<T, std::greater<>>;
    default: return compare<T, std::greater_equal<>>;
  }
}

PairLoop comparison_loop(Comparison comparison, DType type) {
  switch (type) {
    case DType::float32: return comparison_of<float>(comparison);
    case DType::float64: return comparison_of<double>(comparison);
    case DType::uint64: return comparison_of<uint64_t>(comparison);
    default: return comparison_of<int64_t>(comparison);
  }
}

template <class T, Binary function>
void combine_arrays(const void* const* inputs, void* output, int64_t count) {
  constexpr auto d = tag_of<T>;
  const auto* a = static_cast<const T*>(inputs[0]);
  const auto* b = static_cast<const T*>(inputs[1]);
  for_each_vector_of<T>(count, [=](int64_t i, auto access) HWY_ATTR {
    access.store(combine<function>(access.load(d, a + i), access.load(d, b + i)), d,
                 static_cast<T*>(output) + i);
  });
}

template <class T>
PairLoop binary_of(Binary function) {
  switch (function) {
    case Binary::add: return combine_arrays<T, Binary::add>;
    case Binary::subtract: return combine_arrays<T, Binary::subtract>;
    case Binary::multiply: return combine_arrays<T, Binary::multiply>;
    case Binary::minimum: return combine_arrays<T, Binary::minimum>;
    case Binary::maximum: return combine_arrays<T, Binary::maximum>;
    default: return nullptr;
  }
}

PairLoop wide_binary_loop(Binary function, DType type) {
  switch (type) {
    case DType::float64: return binary_of<double>(function);
    case DType::int64: return binary_of<int64_t>(function);
    case DType::uint64: return binary_of<uint64_t>(function);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(comparison_loop);
PairLoop comparison_loop(Comparison comparison, DType type) {
  return HWY_DYNAMIC_DISPATCH(comparison_loop)(comparison, type);
}

HWY_EXPORT(wide_binary_loop);
PairLoop wide_binary_loop(Binary function, DType type) {
  return HWY_DYNAMIC_DISPATCH(wide_binary_loop)(function, type);
}

}  // namespace onnxrun::simd
#endif
