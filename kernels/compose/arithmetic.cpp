#include "kernels/compose/arithmetic.h"

#include <cmath>
#include <numbers>

#include "graph/core/types.h"
#include "kernels/core/map.h"
#include "kernels/core/threads.h"
#include "kernels/simd/pairs.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

using Kind = Unary::Kind;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double clamp(double x, double low, double high) { return std::min(std::max(x, low), high); }

}  // namespace

double evaluate(const Unary& function, double x) {
  const double a = function.alpha;
  const double b = function.beta;
  switch (function.kind) {
    case Kind::abs: return std::abs(x);
    case Kind::acos: return std::acos(x);
    case Kind::acosh: return std::acosh(x);
    case Kind::affine: return (a * x) + b;
    case Kind::asin: return std::asin(x);
    case Kind::asinh: return std::asinh(x);
    case Kind::atan: return std::atan(x);
    case Kind::atanh: return std::atanh(x);
    case Kind::bitwise_not: return -x - 1;
    case Kind::ceil: return std::ceil(x);
    case Kind::celu: return x > 0 ? x : a * std::expm1(x / a);
    case Kind::clip: return clamp(x, a, b);
    case Kind::cos: return std::cos(x);
    case Kind::cosh: return std::cosh(x);
    case Kind::cube: return x * x * x;
    case Kind::elu: return b * (x > 0 ? x : a * std::expm1(x));
    case Kind::erf: return std::erf(x);
    case Kind::exp: return std::exp(x);
    case Kind::expm1: return std::expm1(x);
    case Kind::floor: return std::floor(x);
    case Kind::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Kind::gelu_tanh:
      return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + (0.044715 * x * x * x)));
    case Kind::hard_sigmoid: return clamp((a * x) + b, 0, 1);
    case Kind::hard_swish: return x * clamp((x / 6) + 0.5, 0, 1);
    case Kind::leaky_relu: return x < 0 ? a * x : x;
    case Kind::log: return std::log(x);
    case Kind::log1p: return std::log1p(x);
    case Kind::mish: return x * std::tanh(softplus(x));
    case Kind::negate: return -x;
    case Kind::reciprocal: return 1 / x;
    case Kind::relu: return std::max(x, 0.0);
    case Kind::round: return std::nearbyint(x);
    case Kind::shrink: return std::abs(x) > a ? x - (std::copysign(1, x) * b) : 0;
    case Kind::sigmoid: return sigmoid(x);
    case Kind::sign: return x == 0 || std::isnan(x) ? x : std::copysign(1, x);
    case Kind::sin: return std::sin(x);
    case Kind::sinh: return std::sinh(x);
    case Kind::softplus: return softplus(x);
    case Kind::softsign: return x / (1 + std::abs(x));
    case Kind::sqrt: return std::sqrt(x);
    case Kind::square: return x * x;
    case Kind::swish: return x * sigmoid(a * x);
    case Kind::tan: return std::tan(x);
    case Kind::tanh: return std::tanh(x);
    case Kind::thresholded_relu: return x > a ? x : 0;
  }
  return NAN;
}

namespace {

/// Integers are computed as unsigned wherever they may wrap, which is then defined behaviour.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value);
  } else {
    return value;
  }
}

/// The functions that must stay exact beyond the 53 bits of a double.
template <class T>
T evaluate_integer(const Unary& function, T x) {
  const auto factor = convert<int64_t>(function.alpha);
  if (function.kind == Kind::affine && function.beta == 0 &&
      static_cast<float>(factor) == function.alpha) {
    return wrapping(x) * wrapping(factor);
  }
  const bool negative = std::cmp_less(x, 0);
  switch (function.kind) {
    case Kind::abs: return negative ? -wrapping(x) : x;
    case Kind::bitwise_not: return ~x;
    case Kind::negate: return -wrapping(x);
    case Kind::relu: return negative ? 0 : x;
    case Kind::square: return wrapping(x) * wrapping(x);
    default: return convert<T>(evaluate(function, static_cast<double>(x)));
  }
}

template <class T>
void apply_one_by_one(const Unary& function, const T* x, T* y, int64_t count) {
  std::transform(x, x + count, y, [&](T value) {
    if constexpr (std::is_integral_v<T>) {
      return evaluate_integer(function, value);
    } else {
      return static_cast<T>(evaluate(function, value));
    }
  });
}

template <class T>
T integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) {
    return convert<T>(std::pow(static_cast<double>(base), exponent % 2 == 0 ? -2 : -1));
  }
  uint64_t result = 1;
  for (uint64_t factor = base; exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return result;
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) throw Fault::in_data("divides an integer by zero", 1);
    if (std::cmp_equal(b, -1)) return -wrapping(a);  // The CPU traps on the lowest integer over -1.
  }
  return a / b;
}

template <class T>
T remainder_of(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return wrapping(a) - (wrapping(quotient(a, b)) * wrapping(b));
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T modulo_of(T a, T b) {
  const T rest = remainder_of(a, b);
  if (std::is_floating_point_v<T> && rest == 0) return static_cast<T>(std::copysign(0, b));
  return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}

template <class T, class Formula>
ChunkFunction each_pair(Formula formula) {
  return [formula](const void* const* inputs, void* output, int64_t count) {
    const auto* a = static_cast<const T*>(inputs[0]);
    const auto* b = static_cast<const T*>(inputs[1]);
    for (int64_t i = 0; i < count; ++i)
      static_cast<T*>(output)[i] = static_cast<T>(formula(a[i], b[i]));
  };
}

template <class T>
ChunkFunction integer_function(Binary function) {
  const auto fits = [](T shift) { return wrapping(shift) < 64; };
  switch (function) {
    case Binary::power: return each_pair<T>([](T a, T b) { return integer_power(a, b); });
    case Binary::bitwise_and: return each_pair<T>([](T a, T b) { return a & b; });
    case Binary::bitwise_or: return each_pair<T>([](T a, T b) { return a | b; });
    case Binary::bitwise_xor: return each_pair<T>([](T a, T b) { return a ^ b; });
    case Binary::shift_left:
      return each_pair<T>([=](T a, T b) { return fits(b) ? wrapping(a) << b : 0; });
    default: return each_pair<T>([=](T a, T b) { return fits(b) ? a >> b : a >> 63 >> 1; });
  }
}

/// For the functions that have no vector form for T.
template <class T>
ChunkFunction scalar_function(Binary function) {
  switch (function) {
    case Binary::divide: return each_pair<T>([](T a, T b) { return quotient(a, b); });
    case Binary::prelu:
      return each_pair<T>(
          [](T a, T b) { return a >= T{} ? wrapping(a) : wrapping(a) * wrapping(b); });
    case Binary::modulo: return each_pair<T>([](T a, T b) { return modulo_of(a, b); });
    case Binary::remainder: return each_pair<T>([](T a, T b) { return remainder_of(a, b); });
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    return integer_function<T>(function);
  } else {
    return each_pair<T>([](T a, T b) { return std::pow(a, b); });
  }
}

/// For the common case that `b` has one row for many of `a`, as a scale for each channel has.
bool try_rows(Routine& routine, Binary function, const Operand& a, const Operand& b,
              const Operand& y) {
  const Layout order = y.layout();
  if (a.shape != y.shape || !a.has_layout(order) || !y.has_layout(order)) return false;
  // In the order of memory, `b` is dense, then repeats, and then is dense again.
  const Operand repeated = b.broadcast_to(y.shape).permuted(order);
  int64_t length = 1;
  int64_t rows = 1;
  int64_t groups = 1;
  for (size_t axis = repeated.rank(); axis-- > 0;) {
    const int64_t size = repeated.shape[axis];
    const bool repeats = repeated.strides[axis] == 0;
    if (size > 1 && (repeats ? groups > 1 : repeated.strides[axis] != length * groups))
      return false;
    (repeats ? rows : (rows > 1 ? groups : length)) *= size;
  }
  if (rows == 1 || length < 8) return false;
  routine.add("simd", [=](const Call& call) {
    parallel_for(groups * rows, length, [&](int64_t begin, int64_t end) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, rows - (begin % rows));
        simd::binary(function, call.at<float>(a.place) + (begin * length),
                     call.at<float>(b.place) + (begin / rows * length),
                     call.at<float>(y.place) + (begin * length), length, count);
      }
    });
  });
  return true;
}

}  // namespace

void apply_unary(const Unary& function, const float* x, float* y, int64_t count, int64_t rows,
                 int64_t stride) {
  if (simd::has_vector_form(function.kind)) return simd::unary(function, x, y, count, rows, stride);
  for (; rows-- > 0; x += stride, y += stride) apply_one_by_one(function, x, y, count);
}

void add_formula(Routine& routine, const Formula& formula, const Operand& x, const Operand& y) {
  const bool has_vectors =
      compute_type(x.type) == DType::float32 && simd::has_vector_form(formula[0].kind);
  visit_compute_type(x.type, [&]<class T>(T) {
    add_map(routine, has_vectors ? "simd" : "scalar", {{x, dtype_of<T>}}, {y, dtype_of<T>},
            [formula](const void* const* inputs, void* output, int64_t count) {
              const T* from = static_cast<const T*>(inputs[0]);
              T* const to = static_cast<T*>(output);
              for (const Unary& function : formula) {
                if constexpr (std::is_same_v<T, float>) {
                  apply_unary(function, from, to, count);
                } else if constexpr (std::is_same_v<T, double>) {
                  if (!simd::try_unary(function, from, to, count))
                    apply_one_by_one(function, from, to, count);
                } else {
                  apply_one_by_one(function, from, to, count);
                }
                from = to;
              }
            });
  });
}

void add_epilogue(Routine& routine, const BindContext& node, const Operand& y, size_t first) {
  for (const auto& [function, residual] : post_ops(node.node()).subspan(first)) {
    if (residual) {
      add_binary(routine, Binary::add, y, node.in(*residual), y);
    } else {
      add_unary(routine, function, y, y);
    }
  }
}

void add_binary(Routine& routine, Binary function, const Operand& a, const Operand& b,
                const Operand& y) {
  // Only Pow mixes integers and floats. A float32 would take large odd exponents for even.
  const DType type =
      is_floating(a.type) != is_floating(b.type) ? DType::float64 : compute_type(a.type);
  const bool is_vectorised = type == DType::float32 && simd::has_vector_form(function);
  if (is_vectorised && a.type == type && b.type == type && y.type == type) {
    const bool commutes = function == Binary::add || function == Binary::multiply;
    if (try_rows(routine, function, a, b, y) || (commutes && try_rows(routine, function, b, a, y)))
      return;
  }
  add_map(routine, is_vectorised ? "simd" : "loop", {{a, type}, {b, type}}, {y, type},
          binary_function(function, type));
}

void add_scaling(Routine& routine, const Operand& x, double factor, const Operand& y) {
  add_binary(routine, Binary::multiply, x, routine.scalar(compute_type(x.type), factor), y);
}

ChunkFunction binary_function(Binary function, DType type) {
  if (type == DType::float32 && simd::has_vector_form(function)) {
    return [function](const void* const* inputs, void* output, int64_t count) {
      simd::binary(function, static_cast<const float*>(inputs[0]),
                   static_cast<const float*>(inputs[1]), static_cast<float*>(output), count);
    };
  }
  if (const simd::PairLoop loop = simd::wide_binary_loop(function, type)) return loop;
  ChunkFunction chosen;
  visit_compute_type(type, [&]<class T>(T) { chosen = scalar_function<T>(function); });
  return chosen;
}

}  // namespace onnxrun
