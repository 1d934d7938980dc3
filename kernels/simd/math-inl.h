// Vector mathematics that keeps NaN and the infinities. Highway includes it once per target.
#if defined(ONNXRUN_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXRUN_SIMD_MATH_INL_H
#undef ONNXRUN_SIMD_MATH_INL_H
#else
#define ONNXRUN_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <initializer_list>
#include <numbers>

#include "kernels/simd/product.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;
using Ints = hn::RebindToSigned<Floats>;
using VInt = hn::Vec<Ints>;

inline constexpr Floats tag;
inline constexpr Ints ints;
/// As many bytes as there are lanes, and as many elements of 16 bits as fill a vector.
inline constexpr hn::Rebind<uint8_t, Floats> bytes;
inline constexpr hn::Repartition<int16_t, Floats> shorts;
inline constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(tag));
inline constexpr int register_count = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;

HWY_INLINE V all(float value) { return hn::Set(tag, value); }
HWY_INLINE V load(const float* from) { return hn::LoadU(tag, from); }
HWY_INLINE void store(V value, float* to) { hn::StoreU(value, tag, to); }

/// Memory access to a whole vector.
struct Whole {
  static HWY_INLINE V load(const float* from) { return hn::LoadU(tag, from); }
  static HWY_INLINE V load_or(V /*filler*/, const float* from) { return load(from); }
  static HWY_INLINE V inside_or(V /*filler*/, V value) { return value; }
  static HWY_INLINE void store(V value, float* to) { hn::StoreU(value, tag, to); }
  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> load(Tag other, const hn::TFromD<Tag>* from) {
    return hn::LoadU(other, from);
  }
  template <class Tag>
  static HWY_INLINE void store(hn::Vec<Tag> value, Tag other, hn::TFromD<Tag>* to) {
    hn::StoreU(value, other, to);
  }
};

/// Memory access to the first lanes of one.
struct Part {
  size_t count;

  HWY_INLINE V load(const float* from) const { return hn::LoadN(tag, from, count); }
  HWY_INLINE V load_or(V filler, const float* from) const {
    return hn::LoadNOr(filler, tag, from, count);
  }
  HWY_INLINE V inside_or(V filler, V value) const {
    return hn::IfThenElse(hn::FirstN(tag, count), value, filler);
  }
  HWY_INLINE void store(V value, float* to) const { hn::StoreN(value, tag, to, count); }
  template <class Tag>
  HWY_INLINE hn::Vec<Tag> load(Tag other, const hn::TFromD<Tag>* from) const {
    return hn::LoadN(other, from, count);
  }
  template <class Tag>
  HWY_INLINE void store(hn::Vec<Tag> value, Tag other, hn::TFromD<Tag>* to) const {
    hn::StoreN(value, other, to, count);
  }
};

/// Calls `body(i, access)` for each vector of an array, with a Part for the last if it is short.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(i, Whole{});
  if (i < count) body(i, Part{static_cast<size_t>(count - i)});
}

/// Loops that are sure to be unrolled, so that arrays of vectors can live in registers.
template <int count, class Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i) body(i);
}

template <int rows, int columns, class Body>
HWY_INLINE void for_each_cell(const Body& body) {
#pragma GCC unroll 32
  for (int i = 0; i < rows * columns; ++i) body(i / columns, i % columns);
}

/// Four bytes of any type, in every lane.
HWY_INLINE VInt all_words(const void* from) {
  float word = 0;  // A float is broadcast by the load unit alone.
  hwy::CopyBytes<sizeof(word)>(from, &word);
  return hn::BitCast(ints, all(word));
}

/// Integer sums may be reordered, and GCC does so until they no longer fit the registers.
template <class Vector>
HWY_INLINE void pin([[maybe_unused]] Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  auto raw = sum.raw;  // An asm on the member itself would keep a whole array of sums in memory.
  asm("" : "+v"(raw));
  sum.raw = raw;
#endif
}

/// Into the second-level cache. The address need not be valid.
HWY_INLINE void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// Highest power first.
template <class... Rest>
HWY_INLINE V polynomial(V x, float highest, Rest... rest) {
  V sum = all(highest);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

/// These return x where it is NaN.
HWY_INLINE V at_least(V x, V low) {
#if HWY_ARCH_X86
  return hn::Max(low, x);  // x86 returns its second operand when they are unordered.
#else
  return hn::IfThenElse(hn::Lt(x, low), low, x);
#endif
}

HWY_INLINE V at_most(V x, V high) {
#if HWY_ARCH_X86
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Gt(x, high), high, x);
#endif
}

HWY_INLINE V clamp(V x, float low, float high) { return at_most(at_least(x, all(low)), all(high)); }

/// `offset` is the result's own, in the whole.
template <class Access>
HWY_INLINE V with_epilogue(V sum, const Epilogue& epilogue, int64_t column, int64_t offset,
                           Access access) {
  if (epilogue.bias != nullptr) sum = hn::Add(sum, access.load(epilogue.bias + column));
  if (epilogue.residual != nullptr) sum = hn::Add(sum, access.load(epilogue.residual + offset));
  return clamp(sum, epilogue.low, epilogue.high);
}

HWY_INLINE V maximum(V a, V b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE V minimum(V a, V b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// exp(r) - 1 for |r| <= ln(2)/2, by its Taylor series.
HWY_INLINE V expm1_reduced(V r) {
  const V tail = polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
  return hn::MulAdd(hn::Mul(r, r), tail, r);
}

/// exp(x) as a mantissa times a power of two.
struct Exponential {
  HWY_INLINE explicit Exponential(V x) {
    // ln(2) in two parts, of which the first has so few bits that its multiples are exact.
    constexpr float ln2_high = 0.693359375F;
    constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
    // Adding this rounds to an integer, and leaves that in the low bits with the exponent's bias.
    const V rounder = all(0x1.8p23F + 127);
    biased_power = hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder);
    power = hn::Sub(biased_power, rounder);
    const V r = hn::NegMulAdd(power, all(ln2_low), hn::NegMulAdd(power, all(ln2_high), x));
    // Fitted for the least relative error, which is 1e-7.
    mantissa = polynomial(r, 0.00829022937F, 0.0418983921F, 0.166676402F, 0.499991447F,
                          0.999999702F, 1.0F);
  }

  V mantissa;
  V power;
  V biased_power;
};

HWY_INLINE V exp(V x) {
  const Exponential parts(clamp(x, -104.0F, 89.0F));
  return hn::MulByFloorPow2(parts.mantissa, parts.power);
}

/// Cheaper, but it gives 0 below 2^-126.5 and infinity above 2^127.5.
HWY_INLINE V flushed_exp(V x) {
  const Exponential parts(clamp(x, -88.0F, 89.0F));
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), parts.biased_power);
  return hn::Mul(parts.mantissa, hn::BitCast(tag, hn::ShiftLeft<23>(bits)));
}

HWY_INLINE V expm1(V x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(0.34F)), expm1_reduced(x),
                        hn::Sub(flushed_exp(x), all(1)));
}

HWY_INLINE V sigmoid(V x) { return hn::Div(all(1), hn::Add(all(1), flushed_exp(hn::Neg(x)))); }

/// x * sigmoid(gate), from minus the gate.
HWY_INLINE V gated(V x, V negated_gate) {
  return hn::Div(x, hn::Add(all(1), flushed_exp(negated_gate)));
}

HWY_INLINE V tanh(V x) {
  const V grown = expm1(at_most(hn::Abs(hn::Add(x, x)), all(20)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, all(2))), x);
}

/// erfc(|x|) to 1.5e-7: Abramowitz and Stegun, formula 7.1.26.
HWY_INLINE V erfc_of_magnitude(V x) {
  const V t = hn::Div(all(1), hn::MulAdd(hn::Abs(x), all(0.3275911F), all(1)));
  const V series =
      polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  return hn::Mul(hn::Mul(series, t), flushed_exp(hn::Neg(hn::Mul(x, x))));
}

HWY_INLINE V erf(V x) {
  // Near 0 the subtraction below would lose the relative accuracy that the Taylor series has.
  const V series =
      polynomial(hn::Mul(x, x), -1.0F / 1320, 1.0F / 216, -1.0F / 42, 0.1F, -1.0F / 3, 1.0F);
  const V near = hn::Mul(hn::Mul(x, all(2 * std::numbers::inv_sqrtpi_v<float>)), series);
  const V far = hn::CopySign(hn::Sub(all(1), erfc_of_magnitude(x)), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(0.5F)), near, far);
}

HWY_INLINE V gelu(V x) {
  const V tail =
      hn::Mul(all(0.5F), erfc_of_magnitude(hn::Mul(x, all(std::numbers::sqrt2_v<float> / 2))));
  return hn::Mul(x, hn::IfThenElse(hn::Gt(x, all(0)), hn::Sub(all(1), tail), tail));
}

HWY_INLINE V gelu_tanh(V x) {
  constexpr float slope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return gated(x, hn::Mul(x, polynomial(hn::Mul(x, x), -slope * 0.044715F, -slope)));
}

HWY_INLINE V hard_swish(V x) { return hn::Mul(x, clamp(polynomial(x, 1.0F / 6, 0.5F), 0, 1)); }

HWY_INLINE V prelu(V x, V slope) { return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, slope), x); }

}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
