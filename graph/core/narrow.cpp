#include "graph/core/narrow.h"

#include <algorithm>
#include <cmath>

#include "graph/core/types.h"

namespace onnxrun {
namespace {

/// A float with a sign, an exponent and a mantissa. Codes are those of magnitudes.
struct Minifloat {
  int mantissa_bits;
  int bias;
  int sign;  ///< Its bit.
  int largest;
  int overflow;  ///< What is too large becomes this without saturation.
  int nan;
  bool nan_replaces_negative_zero = false;

  float decode(int code) const {
    const int magnitude = code & (sign - 1);
    if (code == sign && nan_replaces_negative_zero) return NAN;
    const int exponent = magnitude >> mantissa_bits;
    const int steps =
        (magnitude & ((1 << mantissa_bits) - 1)) + (exponent > 0 ? 1 << mantissa_bits : 0);
    float value =
        std::ldexp(static_cast<float>(steps), std::max(exponent, 1) - bias - mantissa_bits);
    if (magnitude > largest) value = magnitude == overflow && overflow != nan ? INFINITY : NAN;
    return (code & sign) != 0 ? -value : value;
  }

  int encode(double value, bool saturates) const {
    const int sign_of_value = std::signbit(value) ? sign : 0;
    if (std::isnan(value)) return nan | sign_of_value;
    const double magnitude = std::min(std::abs(value), 0x1p30);
    const int exponent = std::max(magnitude > 0 ? std::ilogb(magnitude) : -bias, 1 - bias);
    // A mantissa that rounds up to the next power of two carries into the exponent.
    const auto steps =
        static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
    const int code = ((exponent + bias - 1) << mantissa_bits) + steps;
    if (code == 0 && nan_replaces_negative_zero) return 0;
    return (code <= largest ? code : (saturates ? largest : overflow)) | sign_of_value;
  }
};

std::optional<Minifloat> minifloat(DType type) {
  switch (type) {
    case DType::float8e4m3fn: return {{3, 7, 0x80, 0x7e, 0x7f, 0x7f}};
    case DType::float8e4m3fnuz: return {{3, 8, 0x80, 0x7f, 0x80, 0x80, true}};
    case DType::float8e5m2: return {{2, 15, 0x80, 0x7b, 0x7c, 0x7e}};
    case DType::float8e5m2fnuz: return {{2, 16, 0x80, 0x7f, 0x80, 0x80, true}};
    // These have no NaN, and ONNX writes -0 for one.
    case DType::float4e2m1: return {{1, 1, 0x8, 0x7, 0x7, 0x8}};
    case DType::float6e2m3: return {{3, 1, 0x20, 0x1f, 0x1f, 0x20}};
    case DType::float6e3m2: return {{2, 3, 0x20, 0x1f, 0x1f, 0x20}};
    default: return std::nullopt;
  }
}

// float8e8m0 is an exponent and nothing else.
constexpr int exponent_bias = 127;
constexpr int exponent_nan = 255;

int encode_exponent(double value, Narrowing narrowing) {
  if (std::isnan(value)) return exponent_nan;
  const double magnitude = std::clamp(std::abs(value), 0x1p-127, 0x1p127);
  if (magnitude != std::abs(value) && !narrowing.saturates) return exponent_nan;
  const int exponent = std::ilogb(magnitude);
  const double mantissa = std::ldexp(magnitude, -exponent);
  using enum Narrowing::Rounding;
  const bool rounds_up =
      narrowing.rounding == nearest ? mantissa >= 1.5 : narrowing.rounding == up && mantissa > 1;
  return exponent + exponent_bias + (rounds_up ? 1 : 0);
}

float decode(DType type, int code) {
  if (const auto format = minifloat(type)) return format->decode(code);
  if (type == DType::float8e8m0)
    return code == exponent_nan ? NAN : std::ldexp(1.0F, code - exponent_bias);
  const int count = 1 << traits(type).bits;
  const int low = code % count;
  return static_cast<float>(low > integer_range(type).value().second ? low - count : low);
}

}  // namespace

const std::array<float, 256>& narrow_values(DType type) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, type_traits.size()> all{};
    for (size_t each = 0; each < all.size(); ++each) {
      for (int code = 0; code < 256 && is_narrow(static_cast<DType>(each)); ++code)
        all[each][code] = decode(static_cast<DType>(each), code);
    }
    return all;
  }();
  return tables.at(static_cast<size_t>(type));
}

uint8_t to_narrow(DType type, double value, Narrowing narrowing) {
  if (const auto layout = minifloat(type)) return layout->encode(value, narrowing.saturates);
  if (type == DType::float8e8m0) return encode_exponent(value, narrowing);
  return convert<uint8_t>(value) & ((1 << traits(type).bits) - 1);
}

std::optional<std::pair<double, double>> integer_range(DType type) {
  const bool has_sign = is_signed(type) || type == DType::int4 || type == DType::int2;
  if (!has_sign && !is_integer(type) && type != DType::uint4 && type != DType::uint2)
    return std::nullopt;
  const double count = std::ldexp(1, traits(type).bits);
  return has_sign ? std::pair(-count / 2, (count / 2) - 1) : std::pair(0.0, count - 1);
}

}  // namespace onnxrun
