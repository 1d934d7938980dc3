// Scales, sizes, indices and conditions have types of their own, whatever the data has. A
// conversion to float16 or to int32 often narrows them with the rest.
#include <algorithm>
#include <cmath>

#include "graph/core/types.h"
#include "graph/operators/standard.h"
#include "shape/conform/menders.h"

namespace onnxrun {
namespace {

/// A Slice's "to the end" is past the range of float16, and as a float32 past that of int64.
Tensor saturated(const Tensor& floats) {
  Tensor integers(DType::int64, floats.shape());
  for (int64_t i = 0; int64_t& integer : integers.mutable_values<int64_t>()) {
    const auto value = read_element<double>(floats.type(), floats.data(), i++);
    integer = value >= 0x1p63 ? INT64_MAX : convert<int64_t>(value);
  }
  return integers;
}

/// A third in float16 turns 9 into 2. So each scale becomes the simple fraction that rounds to it.
Tensor as_fractions(const Tensor& scales) {
  constexpr int largest_denominator = 16;
  Tensor exact(DType::float32, scales.shape());
  for (int64_t i = 0; float& scale : exact.mutable_values<float>()) {
    scale = read_element<float>(scales.type(), scales.data(), i++);
    for (int denominator = 1; denominator <= largest_denominator; ++denominator) {
      const float fraction =
          std::round(scale * static_cast<float>(denominator)) / static_cast<float>(denominator);
      if (visit(scales.type(), [&]<class T>(T) { return convert<float>(convert<T>(fraction)); }) !=
          scale)
        continue;
      scale = fraction;
      break;
    }
  }
  return exact;
}

}  // namespace

void cast_control_inputs(Mending& mending) {
  const Node& node = mending.node;
  // Of integers alone, PyTorch's logical operators go bit by bit.
  const bool is_logical = node.is("And") || node.is("Or") || node.is("Xor") || node.is("Not");
  const bool is_bitwise =
      is_logical && mending.type(0) != DType::boolean && mending.type(1) != DType::boolean;
  for (const size_t i : mending.arithmetic_inputs()) {
    const DType given = mending.type(i);
    const std::vector<DType> allowed = type_constraint(node.op, node.opset, i).allowed;
    if (is_bitwise || allowed.empty() || std::ranges::count(allowed, given) > 0) continue;
    const DType wanted = allowed.back();
    const std::string_view role = node.schema->input(i).name;
    Breach& breach =
        mending.report(format("gets {} as {}, where ONNX needs {}", role, given, wanted),
                       format("{} is cast to {}", role, wanted));
    const Fact fact = mending.fact(i);
    const bool is_known = is_floating(given) && fact.has_known_values();
    if (is_known && wanted == DType::int64) {
      mending.set_input(i, mending.add(saturated(fact.to_tensor())));
    } else if (is_known && role == "scales" && size_of(given) == 2) {
      breach.changes_results = true;
      mending.set_input(i, mending.add(as_fractions(fact.to_tensor())));
    } else {
      mending.set_input(i, mending.cast(node.input(i), wanted));
    }
  }
}

}  // namespace onnxrun
