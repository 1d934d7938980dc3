// Conversions between types of numbers.
#include <algorithm>
#include <cmath>

#include "graph/core/narrow.h"
#include "graph/core/types.h"
#include "kernels/core/map.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

Narrowing narrowing_of(const Site& site) {
  using enum Narrowing::Rounding;
  const std::string_view mode = site.attributes().choice("round_mode", {"up", "down", "nearest"});
  return {site.attributes().flag("saturate", true),
          mode == "up" ? up : (mode == "down" ? down : nearest)};
}

void cast(const Site& site, Routine& routine) {
  const Operand& y = site.out();
  Operand x = site.in(0);
  if (x.type == y.type) return routine.copy(x, y);
  if (is_narrow(x.type) && y.type != DType::float32)
    x = routine.read_as(x, DType::float32, y.layout());
  if (!is_narrow(y.type)) return routine.copy(x, y);
  // A narrow integer keeps the low bits, which a double may lack.
  if (is_integer(x.type) && integer_range(y.type)) x = routine.read_as(x, DType::uint8, y.layout());
  // Until opset 24, these two did not saturate an infinity.
  const bool infinity_is_nan =
      site.opset() < 24 && (y.type == DType::float8e4m3fnuz || y.type == DType::float8e5m2fnuz);
  add_map(
      routine, "scalar", {{x, DType::float64}}, {y, y.type},
      [=, type = y.type, narrowing = narrowing_of(site)](const void* const* inputs, void* output,
                                                         int64_t count) {
        const auto* values = static_cast<const double*>(inputs[0]);
        std::transform(values, values + count, static_cast<uint8_t*>(output), [&](double value) {
          return to_narrow(type, infinity_is_nan && std::isinf(value) ? NAN : value, narrowing);
        });
      });
}

void bit_cast(const Site& site, Routine& routine) {
  Operand x = site.in(0);
  // Any byte but 0 is true, and must become 1.
  x.type = site.out().type == DType::boolean ? DType::uint8 : site.out().type;
  routine.copy(x, site.out());
}

}  // namespace

std::vector<Kernel> cast_kernels() {
  return {
      {"BitCast", bit_cast, Layouts::follow},
      {"Cast", cast, Layouts::follow},
      {"CastLike", cast, Layouts::follow},
  };
}

}  // namespace onnxrun
