// clang-format off
#include "kernels/simd/simd.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE V log(V x) {
  const auto subnormal = hn::Lt(x, all(0x1p-126F));
  const V raised = hn::IfThenElse(subnormal, hn::Mul(x, all(0x1p24F)), x);
  const V regular = hn::Sub(hn::Log(tag, raised),
                            hn::IfThenElseZero(subnormal, all(24 * std::numbers::ln2_v<float>)));
  // The square root has the right NaN for negatives, and keeps NaN and infinity.
  const V special = hn::IfThenElse(hn::Eq(x, all(0)), all(-INFINITY), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(hn::Gt(x, all(0)), hn::Lt(x, all(INFINITY))), regular, special);
}

HWY_INLINE V softplus(V x) {
  return hn::Add(at_least(x, all(0)), hn::Log1p(tag, exp(hn::Neg(hn::Abs(x)))));
}

/// `fast(x)` in the lanes whose magnitude is below `limit`, and `exact` of each of the others.
template <class T, class Fast>
HWY_INLINE VectorOf<T> within(T limit, VectorOf<T> x, const Fast& fast, double (*exact)(double)) {
  constexpr auto d = tag_of<T>;
  const auto is_inside = hn::Lt(hn::Abs(x), hn::Set(d, limit));
  const auto result = fast(hn::IfThenElseZero(is_inside, x));
  if (hn::AllTrue(d, is_inside)) return result;
  T values[lanes_of<T>];
  hn::StoreU(x, d, values);
  for (T& value : values) value = std::abs(value) < limit ? 0 : static_cast<T>(exact(value));
  return hn::IfThenElse(is_inside, result, hn::LoadU(d, values));
}

/// Up to here, Highway's reduction of an angle keeps its digits.
constexpr float largest_angle = 39000;

HWY_INLINE V sin(V x) {
  return within(
      largest_angle, x, [](V angle) HWY_ATTR { return hn::Sin(tag, angle); },
      [](double angle) { return std::sin(angle); });
}

HWY_INLINE V cos(V x) {
  return within(
      largest_angle, x, [](V angle) HWY_ATTR { return hn::Cos(tag, angle); },
      [](double angle) { return std::cos(angle); });
}

HWY_INLINE V sign(V x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), all(0)), hn::CopySignToAbs(all(1), x), x);
}

void unary(const Unary& function, const float* in, float* out, int64_t count, int64_t rows,
           int64_t stride) {
  using enum Unary::Kind;
  const auto each = [&](auto formula) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row, in += stride, out += stride) {
      for_each_vector(count, [from = in, to = out, &formula](int64_t i, auto access) HWY_ATTR {
        access.store(formula(access.load(from + i)), to + i);
      });
    }
  };
  const float a = function.alpha;
  const float b = function.beta;
  namespace math = simd::HWY_NAMESPACE;
  switch (function.kind) {
    case abs: return each([](V x) HWY_ATTR { return hn::Abs(x); });
    case affine: return each([=](V x) HWY_ATTR { return polynomial(x, a, b); });
    case ceil: return each([](V x) HWY_ATTR { return hn::Ceil(x); });
    case clip: return each([=](V x) HWY_ATTR { return clamp(x, a, b); });
    case cube: return each([](V x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
    case elu:
      return each([=](V x) HWY_ATTR {
        return hn::Mul(
            all(b), hn::IfThenElse(hn::Gt(x, all(0)), x, hn::Mul(all(a), HWY_NAMESPACE::expm1(x))));
      });
    case erf: return each([](V x) HWY_ATTR { return math::erf(x); });
    case exp: return each([](V x) HWY_ATTR { return math::exp(x); });
    case floor: return each([](V x) HWY_ATTR { return hn::Floor(x); });
    case gelu: return each([](V x) HWY_ATTR { return math::gelu(x); });
    case gelu_tanh: return each([](V x) HWY_ATTR { return math::gelu_tanh(x); });
    case hard_sigmoid: return each([=](V x) HWY_ATTR { return clamp(polynomial(x, a, b), 0, 1); });
    case hard_swish: return each([](V x) HWY_ATTR { return math::hard_swish(x); });
    case leaky_relu: return each([=](V x) HWY_ATTR { return prelu(x, all(a)); });
    case log: return each([](V x) HWY_ATTR { return math::log(x); });
    case mish: return each([](V x) HWY_ATTR { return hn::Mul(x, math::tanh(math::softplus(x))); });
    case negate: return each([](V x) HWY_ATTR { return hn::Neg(x); });
    case reciprocal: return each([](V x) HWY_ATTR { return hn::Div(all(1), x); });
    case relu: return each([](V x) HWY_ATTR { return at_least(x, all(0)); });
    case round: return each([](V x) HWY_ATTR { return hn::Round(x); });
    case sigmoid: return each([](V x) HWY_ATTR { return math::sigmoid(x); });
    case softplus: return each([](V x) HWY_ATTR { return math::softplus(x); });
    case softsign:
      return each([](V x) HWY_ATTR { return hn::Div(x, hn::Add(all(1), hn::Abs(x))); });
    case sqrt: return each([](V x) HWY_ATTR { return hn::Sqrt(x); });
    case square: return each([](V x) HWY_ATTR { return hn::Mul(x, x); });
    case swish: return each([=](V x) HWY_ATTR { return gated(x, hn::Mul(x, all(-a))); });
    case thresholded_relu:
      return each([=](V x) HWY_ATTR { return hn::IfThenElseZero(hn::Gt(x, all(a)), x); });
    case tanh: return each([](V x) HWY_ATTR { return math::tanh(x); });
    case atan: return each([](V x) HWY_ATTR { return hn::Atan(tag, x); });
    case cos: return each([](V x) HWY_ATTR { return math::cos(x); });
    case sign: return each([](V x) HWY_ATTR { return math::sign(x); });
    case sin: return each([](V x) HWY_ATTR { return math::sin(x); });
    default: HWY_ABORT("no vector form");
  }
}

using Wide = VectorOf<double>;
constexpr auto doubles = tag_of<double>;

HWY_INLINE Wide wide(double value) { return hn::Set(doubles, value); }

HWY_INLINE Wide wide_clamp(Wide x, double low, double high) {
  const Wide raised = hn::IfThenElse(hn::Lt(x, wide(low)), wide(low), x);
  return hn::IfThenElse(hn::Gt(raised, wide(high)), wide(high), raised);
}

HWY_INLINE Wide wide_exp(Wide x) {
  return within(
      700.0, x, [](Wide power) HWY_ATTR { return hn::Exp(doubles, power); },
      [](double power) { return std::exp(power); });
}

HWY_INLINE Wide wide_tanh(Wide x) {
  const Wide grown = hn::Expm1(doubles, hn::Min(hn::Abs(hn::Add(x, x)), wide(40)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySign(hn::Div(grown, hn::Add(grown, wide(2))), x));
}

bool try_unary(const Unary& function, const double* in, double* out, int64_t count) {
  using enum Unary::Kind;
  const auto each = [&](auto formula) HWY_ATTR {
    for_each_vector_of<double>(count, [in, out, &formula](int64_t i, auto access) HWY_ATTR {
      access.store(formula(access.load(doubles, in + i)), doubles, out + i);
    });
    return true;
  };
  const double a = function.alpha;
  const double b = function.beta;
  switch (function.kind) {
    case abs: return each([](Wide x) HWY_ATTR { return hn::Abs(x); });
    case clip: return each([=](Wide x) HWY_ATTR { return wide_clamp(x, a, b); });
    case exp: return each([](Wide x) HWY_ATTR { return wide_exp(x); });
    case negate: return each([](Wide x) HWY_ATTR { return hn::Neg(x); });
    case relu: return each([](Wide x) HWY_ATTR { return wide_clamp(x, 0, INFINITY); });
    case round: return each([](Wide x) HWY_ATTR { return hn::Round(x); });
    case sigmoid:
      return each(
          [](Wide x) HWY_ATTR { return hn::Div(wide(1), hn::Add(wide(1), wide_exp(hn::Neg(x)))); });
    case sqrt: return each([](Wide x) HWY_ATTR { return hn::Sqrt(x); });
    case square: return each([](Wide x) HWY_ATTR { return hn::Mul(x, x); });
    case tanh: return each([](Wide x) HWY_ATTR { return wide_tanh(x); });
    default: return false;
  }
}

void binary(Binary function, const float* left, const float* right, float* out, int64_t count,
            int64_t rows) {
  const auto each = [&](auto formula) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row, left += count, out += count) {
      for_each_vector(
          count, [from = left, right, to = out, &formula](int64_t i, auto access) HWY_ATTR {
            access.store(formula(access.load(from + i), access.load(right + i)), to + i);
          });
    }
  };
  switch (function) {
    case Binary::add: return each([](V a, V b) HWY_ATTR { return hn::Add(a, b); });
    case Binary::subtract: return each([](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
    case Binary::multiply: return each([](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
    case Binary::divide: return each([](V a, V b) HWY_ATTR { return hn::Div(a, b); });
    case Binary::minimum: return each([](V a, V b) HWY_ATTR { return minimum(a, b); });
    case Binary::maximum: return each([](V a, V b) HWY_ATTR { return maximum(a, b); });
    case Binary::prelu: return each([](V a, V b) HWY_ATTR { return prelu(a, b); });
    default: HWY_ABORT("no vector form");
  }
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(unary);
void unary(const Unary& function, const float* x, float* y, int64_t count, int64_t rows,
           int64_t stride) {
  HWY_DYNAMIC_DISPATCH(unary)(function, x, y, count, rows, stride);
}

HWY_EXPORT(try_unary);
bool try_unary(const Unary& function, const double* x, double* y, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(try_unary)(function, x, y, count);
}

HWY_EXPORT(binary);
void binary(Binary function, const float* a, const float* b, float* y, int64_t count,
            int64_t rows) {
  HWY_DYNAMIC_DISPATCH(binary)(function, a, b, y, count, rows);
}

}  // namespace onnxrun::simd
#endif
