// What ONNX demands of a node, where onnxrun itself is more lenient. Only `check` and `repair` ask.
// libonnx knows this too, but would add a quarter to the lean wheel. A test holds it against onnx.
#pragma once

#include <onnxrun/dtype.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace onnxrun {

/// Other runtimes do not run older files, and import has already changed their nodes.
inline constexpr int64_t oldest_mended_opset = 7;

/// The opset that brought the operator.
int64_t first_opset_of(std::string_view op);
/// Likewise for one of its inputs.
int64_t first_opset_of_input(std::string_view op, size_t input);
/// Likewise for a type of its first input.
int64_t first_opset_of_type(std::string_view op, DType type);

/// False for integers and bools as the first input of the common operators that take none.
bool ever_takes(std::string_view op, DType type);

struct TypeConstraint {
  /// The inputs of a group must have one type. It is 0 for an input that stands alone.
  char group = 0;
  /// Empty for data, whose types the operator's rule checks. The last is the usual one.
  std::vector<DType> allowed;
};

TypeConstraint type_constraint(std::string_view op, int64_t opset, size_t input);

}  // namespace onnxrun
