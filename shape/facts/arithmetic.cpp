#include "shape/facts/arithmetic.h"

#include <cmath>

#include "graph/core/fault.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

using enum Arithmetic;
using Result = std::optional<Element>;

/// An integer of `type`, unless it might wrap around.
Result integer(const Dim& value, DType type) {
  const int bits = traits(type).bits;
  // A size that the model itself keeps in 32 bits is taken to fit them.
  if (is_signed(type) && (bits == 64 || (bits == 32 && !value.is_number()))) return Element{value};
  const int64_t high = INT64_MAX >> std::max(0, (is_signed(type) ? 64 : 63) - bits);
  const int64_t low = is_signed(type) ? -high - 1 : 0;
  if (value.bounds().low < low || value.bounds().high > high) return std::nullopt;
  return Element{value};
}

Element real(double value, DType type) {
  return {.real = visit(type, [&]<class T>(T) { return convert<double>(convert<T>(value)); })};
}

Dim truncating_div(const Dim& a, const Dim& b) {
  return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

Result compute_integers(Arithmetic operation, DType type, const Dim& a, const Dim& b) {
  switch (operation) {
    case add: return integer(a + b, type);
    case subtract: return integer(a - b, type);
    case multiply: return integer(a * b, type);
    case divide: return provably_at_least(b, 0) ? integer(truncating_div(a, b), type) : Result{};
    case modulo: return integer(mod(a, b), type);
    case minimum: return Element{min(a, b)};
    case maximum: return Element{max(a, b)};
    case equal_to: return Element{is_equal(a, b)};
    case less: return Element{is_less(a, b)};
    case less_or_equal: return Element{1 - is_less(b, a)};
    case greater: return Element{is_less(b, a)};
    case greater_or_equal: return Element{1 - is_less(a, b)};
    case logical_and: return Element{a * b};
    case logical_or: return Element{max(a, b)};
    case logical_xor: return Element{1 - is_equal(a, b)};
    case logical_not: return Element{1 - a};
    case negate: return integer(-a, type);
    case absolute: return integer(max(a, -a), type);
    default: return std::nullopt;
  }
}

Result compute_reals(Arithmetic operation, DType type, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::nullopt;
  const auto truth = [](bool holds) { return Element{holds ? 1 : 0}; };
  switch (operation) {
    case add: return real(a + b, type);
    case subtract: return real(a - b, type);
    case multiply: return real(a * b, type);
    case divide: return real(a / b, type);
    case minimum: return real(std::min(a, b), type);
    case maximum: return real(std::max(a, b), type);
    case equal_to: return truth(a == b);
    case less: return truth(a < b);
    case less_or_equal: return truth(a <= b);
    case greater: return truth(a > b);
    case greater_or_equal: return truth(a >= b);
    case negate: return real(-a, type);
    case absolute: return real(std::abs(a), type);
    case floor: return real(std::floor(a), type);
    case ceil: return real(std::ceil(a), type);
    case square_root: return real(std::sqrt(a), type);
    default: return std::nullopt;
  }
}

bool is_power_of_two(int64_t n) { return (n & (n - 1)) == 0; }

/// The simple fraction that a float32 constant was meant to be: 7/10 for 0.7f.
Result as_fraction(const Element& element) {
  constexpr int64_t largest_denominator = 1024;
  if (!element.real) return element;
  const double value = *element.real;
  if (!(std::abs(value) < 0x1p24)) return std::nullopt;
  for (int64_t denominator = 1; denominator <= largest_denominator; ++denominator) {
    const double numerator = std::round(value * static_cast<double>(denominator));
    const double meant = numerator / static_cast<double>(denominator);
    if (static_cast<float>(meant) != value) continue;
    // A product that should be whole rounds back to it, unless the constant is off by more than
    // half of the smallest relative step of a float32.
    const double slack = std::abs(meant) * 0x1p-25;
    return Element{static_cast<int64_t>(numerator),
                   denominator,
                   {meant != value, value<meant - slack, value> meant + slack}};
  }
  return std::nullopt;
}

Result fraction(const Dim& numerator, int64_t denominator, Element::Rounding rounding = {}) {
  rounding.happened |= !is_power_of_two(denominator);
  if (!numerator.is_number()) return Element{numerator, denominator, rounding};
  if (rounding.happened) return std::nullopt;
  return Element{.real =
                     static_cast<double>(numerator.number()) / static_cast<double>(denominator)};
}

Result multiply_fractions(const Element& a, const Element& b) {
  if (a.rounding.happened) return b.rounding.happened ? Result{} : multiply_fractions(b, a);
  // One rounded constant may scale a size, and that is all that `Rounding` can describe.
  if (b.rounding.happened && (!b.numerator.is_number() || !provably_at_least(a.numerator, 0))) {
    return std::nullopt;
  }
  return fraction(a.numerator * b.numerator, (Dim(a.denominator) * b.denominator).number(),
                  b.rounding);
}

/// Floats made from sizes. Results are exact while numerators stay below 2^23.
Result compute_fractions(Arithmetic operation, const Element& a, const Element& b) {
  if (operation == floor) {
    return a.rounding.can_miss_floor ? Result{}
                                     : fraction(floor_div(a.numerator, a.denominator), 1);
  }
  if (operation == ceil) {
    return a.rounding.can_miss_ceil ? Result{} : fraction(ceil_div(a.numerator, a.denominator), 1);
  }
  if (operation == multiply) return multiply_fractions(a, b);
  if (a.rounding.happened || b.rounding.happened) return std::nullopt;

  const Dim x = a.numerator * b.denominator;
  const Dim y = b.numerator * a.denominator;
  if (operation == divide) {
    return y.is_number() && y.number() > 0 ? fraction(x, y.number()) : Result{};
  }
  Result scaled = compute_integers(operation, DType::int64, x, y);
  const bool is_comparison = operation >= equal_to && operation <= greater_or_equal;
  if (!scaled || is_comparison) return scaled;
  return fraction(scaled->numerator, (Dim(a.denominator) * b.denominator).number());
}

bool holds_sizes_exactly(DType type) { return type == DType::float32 || type == DType::float64; }

Result cast_real(double value, DType to) {
  if (is_floating(to)) return real(value, to);
  if (to == DType::boolean) return Element{value != 0 ? 1 : 0};
  return std::abs(value) < 0x1p62 ? integer(static_cast<int64_t>(value), to) : Result{};
}

Result cast_integer(const Dim& value, DType to) {
  if (to == DType::boolean) return Element{1 - is_equal(value, 0)};
  if (is_integer(to)) return integer(value, to);
  if (!value.is_number()) return holds_sizes_exactly(to) ? Element{value} : Result{};
  // Going through a double would round a larger one twice.
  const auto wide = static_cast<double>(value.number());
  return std::abs(wide) < 0x1p53 ? real(wide, to) : Result{};
}

}  // namespace

Result compute(Arithmetic operation, DType type, const Element& a, const Element& b) {
  try {
    if (!is_floating(type)) return compute_integers(operation, type, a.numerator, b.numerator);
    if (a.is_known() && b.is_known()) {
      return compute_reals(operation, type, a.real.value_or(0), b.real.value_or(0));
    }
    const Result x = as_fraction(a);
    const Result y = as_fraction(b);
    if (!x || !y) return std::nullopt;
    // `Rounding` describes float32 constants only.
    const bool rounded_constant =
        (a.real && x->rounding.happened) || (b.real && y->rounding.happened);
    if (rounded_constant && type != DType::float32) return std::nullopt;
    return compute_fractions(operation, *x, *y);
  } catch (const Fault&) {
    return std::nullopt;  // Overflow and division by zero are the kernel's to define.
  }
}

Result cast(const Element& element, DType from, DType to) {
  if (!is_arithmetic(to)) return std::nullopt;
  if (element.real) return cast_real(*element.real, to);
  if (!is_floating(from)) return cast_integer(element.numerator, to);
  if (is_floating(to)) return holds_sizes_exactly(to) ? element : Result{};
  if (to == DType::boolean) return cast_integer(element.numerator, to);
  const bool towards_floor = provably_at_least(element.numerator, 0);
  if (element.rounding.can_miss_floor || (element.rounding.can_miss_ceil && !towards_floor)) {
    return std::nullopt;
  }
  return integer(truncating_div(element.numerator, element.denominator), to);
}

Dim scaled_size(const Dim& size, float scale) {
  if (scale == 1) return size;
  if (size.is_number()) {
    const float scaled = std::floor(static_cast<float>(size.number()) * scale);
    if (!(scaled < 0x1p62F)) throw Fault("has sizes that overflow 64 bits");
    return static_cast<int64_t>(scaled);
  }
  const Result factor = as_fraction({.real = scale});
  if (!factor || factor->rounding.can_miss_floor) return Dim::unknown();
  return floor_div(size * factor->numerator, factor->denominator);
}

}  // namespace onnxrun
