// Conversions between types of numbers.
#include <algorithm>
#include <cmath>

#include "graph/core/narrow.h"
#include "graph/core/types.h"
#include "kernels/core/map.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

Narrowing narrowing_of(const BindContext& node) {
  using enum Narrowing::Rounding;
  const std::string_view mode = node.attributes().text("round_mode");
  return {node.attributes().flag("saturate"),
          mode == "up" ? up : (mode == "down" ? down : nearest)};
}

void cast(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  Operand x = node.in(0);
  if (x.type == y.type) return routine.copy(x, y);
  if (is_narrow(x.type) && y.type != DType::float32)
    x = routine.read_as(x, DType::float32, y.layout());
  if (!is_narrow(y.type)) return routine.copy(x, y);
  // A narrow integer keeps the low bits, which a double may lack.
  if (is_integer(x.type) && integer_range(y.type)) x = routine.read_as(x, DType::uint8, y.layout());
  const bool infinity_is_nan = node.attributes().flag("infinity_becomes_nan") &&
                               (y.type == DType::float8e4m3fnuz || y.type == DType::float8e5m2fnuz);
  add_map(
      routine, "scalar", {{x, DType::float64}}, {y, y.type},
      [=, type = y.type, narrowing = narrowing_of(node)](const void* const* inputs, void* output,
                                                         int64_t count) {
        const auto* values = static_cast<const double*>(inputs[0]);
        std::transform(values, values + count, static_cast<uint8_t*>(output), [&](double value) {
          return to_narrow(type, infinity_is_nan && std::isinf(value) ? NAN : value, narrowing);
        });
      });
}

void bit_cast(const BindContext& node, Routine& routine) {
  Operand x = node.in(0);
  // Any byte but 0 is true, and must become 1.
  x.type = node.out().type == DType::boolean ? DType::uint8 : node.out().type;
  routine.copy(x, node.out());
}

}  // namespace

std::vector<Kernel> cast_kernels() {
  return {
      {"BitCast", bit_cast, LayoutPolicy::follow},
      {"Cast", cast, LayoutPolicy::follow},
      {"CastLike", cast, LayoutPolicy::follow},
  };
}

}  // namespace onnxrun
