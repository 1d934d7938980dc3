#include "kernels/compose/quantize.h"

#include <algorithm>
#include <cmath>

#include "graph/core/narrow.h"
#include "graph/core/types.h"
#include "kernels/core/map.h"
#include "kernels/core/threads.h"
#include "kernels/simd/integers.h"

namespace onnxrun {
namespace {

constexpr DType float32 = DType::float32;

/// Calls `formula(x, scale, zero_point)` on floats for each element.
template <class Result, class Formula>
void add_formula(Routine& routine, const Operand& x, const Quantization& by, const MapOperand& y,
                 Formula formula) {
  add_map(routine, "loop", {{x, float32}, {by.scale, float32}, {by.zero_point, float32}}, y,
          [formula](const void* const* inputs, void* output, int64_t count) {
            const auto input = [&](size_t which, int64_t i) {
              return static_cast<const float*>(inputs[which])[i];
            };
            for (int64_t i = 0; i < count; ++i)
              static_cast<Result*>(output)[i] = formula(input(0, i), input(1, i), input(2, i));
          });
}

float rounded_to(DType precision, float value) {
  if (precision == DType::float16) return Float16::from(value).to_float();
  return precision == DType::bfloat16 ? BFloat16::from(value).to_float() : value;
}

void add_uniform_bytes(Routine& routine, const Operand& x, const Quantization& by,
                       const Operand& y) {
  routine.add("simd", [y, from = routine.read_as(x, float32, y.layout()).place,
                       scale = routine.read_as(by.scale, float32).place,
                       zero_point = by.zero_point.place](const Call& call) {
    const simd::ByteFormat format{*call.at<float>(scale),
                                  read_element<int32_t>(y.type, call.at(zero_point), 0),
                                  y.type == DType::int8};
    parallel_for(y.size(), 1, [&](int64_t begin, int64_t end) {
      simd::quantize(call.at<float>(from) + begin, format, call.at<uint8_t>(y.place) + begin,
                     end - begin);
    });
  });
}

}  // namespace

void add_quantize(Routine& routine, const Operand& x, const Quantization& by, const Operand& y) {
  if ((y.type == DType::int8 || y.type == DType::uint8) && by.precision == float32) {
    if (by.scale.size() == 1 && by.zero_point.size() == 1 && by.zero_point.type == y.type &&
        y.has_layout(y.layout()))
      return add_uniform_bytes(routine, x, by, y);
    return add_map(
        routine, "simd", {{x, float32}, {by.scale, float32}, {by.zero_point, float32}}, {y, y.type},
        [is_signed = y.type == DType::int8](const void* const* inputs, void* output,
                                            int64_t count) {
          const auto input = [&](size_t i) { return static_cast<const float*>(inputs[i]); };
          simd::quantize(input(0), input(1), input(2), is_signed, static_cast<uint8_t*>(output),
                         count);
        });
  }
  const auto range = integer_range(y.type);
  const auto quantized = [range, precision = by.precision](float value, float scale,
                                                           float zero_point) -> double {
    const float quotient = rounded_to(precision, value / scale);
    if (!range) return zero_point != 0 ? quotient + zero_point : quotient;
    return std::min(range->second,
                    std::max(range->first, double{std::nearbyint(quotient)} + zero_point));
  };
  if (!is_narrow(y.type))
    return add_formula<double>(routine, x, by, {y, DType::float64}, quantized);
  add_formula<uint8_t>(routine, x, by, {y, y.type},
                       [quantized, type = y.type, narrowing = Narrowing{by.saturates}](
                           float value, float scale, float zero_point) {
                         return to_narrow(type, quantized(value, scale, zero_point), narrowing);
                       });
}

void add_dequantize(Routine& routine, const Operand& x, const Quantization& by, const Operand& y) {
  add_formula<float>(routine, x, by, {y, float32}, [](float value, float scale, float zero_point) {
    return (value - zero_point) * scale;
  });
}

}  // namespace onnxrun
