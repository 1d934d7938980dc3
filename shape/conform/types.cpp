// Element types that a conversion to float16, or an exporter, has left at odds with an operator.
#include "graph/core/types.h"

#include <algorithm>
#include <cmath>

#include "graph/operators/standard.h"
#include "shape/conform/menders.h"

namespace onnxrun {
namespace {

/// The inputs of a standard operator that are known to be tensors of numbers or bools.
std::vector<size_t> arithmetic_inputs(const Mending& mending) {
  std::vector<size_t> inputs;
  const Node& node = mending.node;
  for (size_t i = 0; node.domain.empty() && node.schema != nullptr && i < node.inputs.size(); ++i) {
    if (is_arithmetic(mending.type(i)) && !node.has(Trait::compound)) inputs.push_back(i);
  }
  return inputs;
}

/// Whether a Cast keeps the values, apart from the rounding that any weight of that type has had.
bool fits(const Tensor& constant, DType type) {
  if (constant.type() == type) return true;
  if ((constant.data() == nullptr && constant.size() > 0) ||
      (is_floating(constant.type()) && !is_floating(type)))
    return false;
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < constant.size(); ++i) {
    const auto value = read_element<double>(constant.type(), constant.data(), i);
    if (!std::isfinite(value)) continue;
    const double cast = visit(type, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
    largest = std::max(largest, std::abs(value));
    worst = std::max(worst, std::abs(cast - value));
  }
  return worst <= (is_floating(type) ? largest / 128 : 0);
}

/// As in PyTorch.
DType promoted(DType a, DType b) {
  if (a == b || a == DType::undefined || a == DType::boolean) return b;
  if (b == DType::boolean) return a;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (is_signed(a) != is_signed(b)) return DType::int64;
  if (size_of(a) == size_of(b)) return DType::float32;  // Of float16 and bfloat16.
  return size_of(a) > size_of(b) ? a : b;
}

/// That of the data, if the constants among the inputs fit it. An epsilon or the fill of a mask may
/// not fit float16, and then it is the data that is cast.
DType common_type(const Mending& mending, const std::vector<size_t>& inputs) {
  DType of_data = DType::undefined;
  DType of_all = DType::undefined;
  for (const size_t i : inputs) {
    of_all = promoted(of_all, mending.type(i));
    if (mending.constant(i) == nullptr) of_data = promoted(of_data, mending.type(i));
  }
  const auto suits = [&](DType type) {
    return std::ranges::all_of(inputs, [&](size_t i) {
      return mending.constant(i) == nullptr || fits(*mending.constant(i), type);
    });
  };
  if (of_data != DType::undefined && of_data != DType::boolean && suits(of_data)) return of_data;
  return is_floating(of_all) && size_of(of_all) == 2 && !suits(of_all) ? DType::float32 : of_all;
}

}  // namespace

void cast_control_inputs(Mending& mending) {
  const Node& node = mending.node;
  // Of integers alone, PyTorch's logical operators go bit by bit.
  const bool is_logical = node.is("And") || node.is("Or") || node.is("Xor") || node.is("Not");
  if (is_logical && mending.type(0) != DType::boolean && mending.type(1) != DType::boolean) return;
  for (const size_t i : arithmetic_inputs(mending)) {
    const std::vector<DType> allowed = type_constraint(node.op, node.opset, i).allowed;
    if (allowed.empty() || std::ranges::count(allowed, mending.type(i)) > 0) continue;
    const std::string_view role = node.schema->input(i).name;
    mending.report(
        format("gets {} as {}, where ONNX needs {}", role, mending.type(i), allowed.back()),
        format("{} is cast to {}", role, allowed.back()));
    mending.set_input(i, mending.cast(node.input(i), allowed.back()));
  }
}

void unify_types(Mending& mending) {
  const Node& node = mending.node;
  std::map<char, std::vector<size_t>> groups;
  for (const size_t i : arithmetic_inputs(mending))
    groups[type_constraint(node.op, node.opset, i).group].push_back(i);
  groups.erase(0);
  for (const auto& [group, inputs] : groups) {
    const DType first = mending.type(inputs[0]);
    const auto other =
        std::ranges::find_if(inputs, [&](size_t i) { return mending.type(i) != first; });
    if (other == inputs.end()) continue;
    const DType type = common_type(mending, inputs);
    // A quantized tensor and its zero point have no wider type in common.
    if (is_byte(first) && is_byte(mending.type(*other)) && !is_byte(type)) continue;
    const std::string complaint = format("mixes {} with {}", first, mending.type(*other));
    std::vector<std::string> cast;
    for (const size_t i : inputs) {
      if (mending.type(i) == type) continue;
      cast.push_back(quote(mending.model().name(node.input(i))));
      mending.set_input(i, mending.cast(node.input(i), type));
    }
    mending.report(complaint, format("{} {} cast to {}", enumerate(cast),
                                     cast.size() > 1 ? "are" : "is", type));
  }
}

}  // namespace onnxrun
