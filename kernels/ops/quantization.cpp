// Operators that quantize a tensor, or undo that.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "graph/core/types.h"
#include "kernels/compose/quantize.h"
#include "kernels/core/map.h"
#include "kernels/core/threads.h"
#include "kernels/native/byte_normalization.h"
#include "kernels/ops/families.h"
#include "kernels/simd/integers.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using Conversion = void (*)(Routine&, const Operand&, const Quantization&, const Operand&);

/// Lines the scales and the zero points up with the elements that they serve.
template <Conversion conversion>
void by_granule(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  const Operand& scale = node.in(1);
  const Operand zero_point = node.in_or(2, routine, DType::float32, 0);
  const auto add = [&](const auto& data_view, const auto& parameter_view) {
    const Quantization by{
        parameter_view(scale),
        zero_point.size() == 1 ? zero_point.broadcast_to({}) : parameter_view(zero_point),
        node.attributes().element_type("precision", scale.type),
        node.attributes().flag("saturate")};
    conversion(routine, data_view(x), by, data_view(node.out()));
  };

  const Granularity granules = granularity(node);
  if (!granules.axis)
    return add(std::identity{}, [](const Operand& given) { return given.broadcast_to({}); });
  const size_t axis = *granules.axis;
  if (granules.block == 0) {
    return add(std::identity{}, [&](Operand given) {
      while (given.rank() < x.rank() - axis) given = given.unsqueezed(given.rank());
      return given;
    });
  }
  const int64_t whole = x.shape[axis] / granules.block;
  const int64_t covered = whole * granules.block;
  if (whole > 0) {
    add(
        [&](const Operand& data) {
          return data.sliced(axis, 0, covered).split(axis, granules.block);
        },
        [&](const Operand& given) { return given.sliced(axis, 0, whole).unsqueezed(axis + 1); });
  }
  if (covered < x.shape[axis]) {
    add([&](const Operand& data) { return data.sliced(axis, covered, x.shape[axis] - covered); },
        [&](const Operand& given) { return given.sliced(axis, whole, 1); });
  }
}

void dynamic_quantize(const BindContext& node, Routine& routine) {
  const Operand x = routine.read_as(node.in(0), DType::float32, node.out().layout());
  const Quantization by{routine.temporary(DType::float32, {}), routine.temporary(DType::uint8, {})};
  routine.add("simd", [x, by](const Call& call) {
    float low = 0;
    float high = 0;
    std::mutex mutex;
    parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
      float own_low = 0;
      float own_high = 0;
      simd::extend_range(call.at<float>(x.place) + begin, end - begin, own_low, own_high);
      const std::scoped_lock lock(mutex);
      low = std::min(low, own_low);
      high = std::max(high, own_high);
    });
    const float scale = high == low ? 1 : (high - low) / 255;
    *call.at<float>(by.scale.place) = scale;
    *call.at<uint8_t>(by.zero_point.place) =
        convert<uint8_t>(std::nearbyint(std::clamp(-low / scale, 0.0F, 255.0F)));
  });
  add_quantize(routine, x, by, node.out());
  if (node.has_output(1)) routine.copy(by.scale, node.out(1));
  if (node.has_output(2)) routine.copy(by.zero_point, node.out(2));
}

void quantized_add(const BindContext& node, Routine& routine) {
  const Operand& a = node.in(0);
  const Operand& b = node.in(1);
  const Operand& y = node.out();
  const auto& scales = node.attributes().required<std::vector<float>>("scales");
  const auto& zero_points = node.attributes().required<Shape>("zero_points");
  std::array<simd::ByteFormat, 3> formats;
  for (size_t i = 0; const DType type : {a.type, b.type, y.type}) {
    formats.at(i) = {scales.at(i), static_cast<int32_t>(zero_points.at(i)), type == DType::int8};
    ++i;
  }
  add_map(routine, "simd", {{a, a.type}, {b, b.type}}, {y, y.type},
          [formats](const void* const* inputs, void* output, int64_t count) {
            simd::add_quantized(static_cast<const uint8_t*>(inputs[0]),
                                static_cast<const uint8_t*>(inputs[1]), formats.data(),
                                static_cast<uint8_t*>(output), count);
          });
}

void interleave(const BindContext& node, Routine& routine) {
  const auto& blocks = node.attributes().required<Shape>("blocks");
  const size_t count = blocks.size();
  // Both become [batch, offsets in a block..., channels, blocks...].
  Operand x = node.in(0).split(1, node.out().shape[1]);
  Operand y = node.out();
  Layout order(2 + (2 * count));
  order[1 + count] = 1;
  for (size_t i = count; i-- > 0;) {
    if (i > 0) x = x.split(1, blocks[i]);
    y = y.split(2 + i, blocks[i]);
    order[1 + i] = 3 + (2 * i);
    order[2 + count + i] = 2 + (2 * i);
  }
  routine.copy(x, y.permuted(order));
}

void look_up(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  routine.add("simd", [y, x = routine.read_as(node.in(0), node.type(0), y.layout()).place,
                       table = node.in(1).place](const Call& call) {
    parallel_for(y.size(), 1, [&](int64_t begin, int64_t end) {
      simd::look_up(call.at<uint8_t>(x) + begin, call.at<uint8_t>(table),
                    call.at<uint8_t>(y.place) + begin, end - begin);
    });
  });
}

void quantized_instance_norm(const BindContext& node, Routine& routine) {
  add_byte_normalization(routine, {.x = node.in(0),
                                   .y = node.out(),
                                   .factors = node.in(1),
                                   .shifts = node.in(2),
                                   .x_scale = node.in(3),
                                   .y_scale = node.in(4),
                                   .y_zero_point = node.in(5),
                                   .epsilon = node.attributes().real("epsilon")});
}

}  // namespace

std::vector<Kernel> quantization_kernels() {
  return {
      {"DequantizeLinear", by_granule<add_dequantize>, LayoutPolicy::follow},
      {"DynamicQuantizeLinear", dynamic_quantize, LayoutPolicy::follow},
      {"QuantizeLinear", by_granule<add_quantize>, LayoutPolicy::follow},
      {"onnxrun.Interleave", interleave, LayoutPolicy::follow},
      {"onnxrun.Lookup", look_up, LayoutPolicy::follow, true},
      {"onnxrun.QuantizedAdd", quantized_add, LayoutPolicy::follow, true},
      {"onnxrun.QuantizedInstanceNorm", quantized_instance_norm, LayoutPolicy::channels_last, true},
  };
}

}  // namespace onnxrun
