// Element types of data that are at odds with each other, or with their operator.
#include "graph/core/types.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/operators/standard.h"
#include "shape/conform/menders.h"
#include "shape/infer/history.h"

namespace onnxrun {
namespace {

/// Whether a Cast keeps the values, apart from the rounding that any weight of that type has had.
bool fits(const Tensor& constant, DType type) {
  if (constant.type() == type) return true;
  if ((constant.data() == nullptr && constant.size() > 0) ||
      (is_floating(constant.type()) && !is_floating(type)))
    return false;
  // Some elements of any matrix are tiny. But a tiny variance or epsilon may be a divisor.
  const bool is_matrix =
      std::ranges::count_if(constant.shape(), [](int64_t size) { return size > 1; }) > 1;
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < constant.size(); ++i) {
    const auto value = read_element<double>(constant.type(), constant.data(), i);
    if (!std::isfinite(value)) continue;
    const double cast = visit(type, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
    if (cast == 0 && value != 0 && !is_matrix) return false;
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
  if (is_signed(b) && !is_signed(a)) std::swap(a, b);
  if (is_signed(a) != is_signed(b) && size_of(a) <= size_of(b)) return DType::int64;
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
  const DType declared = mending.declared_type();
  if (is_floating(declared) && is_floating(of_all) && size_of(declared) > size_of(of_all))
    return declared;
  const bool would_wrap = is_integer(of_data) && size_of(of_data) < 4 &&
                          is_any_of(mending.node, {"Add", "MatMul", "Mul", "Pow", "Sub"});
  if (of_data != DType::undefined && of_data != DType::boolean && !would_wrap &&
      declared != of_all && suits(of_data))
    return of_data;
  // Sizes and ids beyond 2048 are not exact in float16.
  const bool is_too_narrow =
      is_floating(of_all) && size_of(of_all) == 2 && (is_integer(of_data) || !suits(of_all));
  return is_too_narrow ? DType::float32 : of_all;
}

/// A subgraph's results must have the types of the other branch's, or of its own inputs.
void narrow_nested_result(Mending& mending, DType before, DType wide) {
  const Node node = mending.node;
  const DType wanted = is_floating(mending.declared_type()) ? mending.declared_type() : before;
  if (node.outputs.size() != 1 || node.output(0) == no_value ||
      !mending.model().values[node.output(0)].is_nested || !is_floating(wanted) || wanted == wide)
    return;
  const bool compares =
      is_any_of(node, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"});
  if (!compares)
    mending.become("Cast", {mending.add(node.op, node.inputs, node.attributes.all())},
                   {{"to", static_cast<int64_t>(wanted)}});
}

}  // namespace

void unify_types(Mending& mending) {
  const Node& node = mending.node;
  std::map<char, std::vector<size_t>> groups;
  for (const size_t i : mending.arithmetic_inputs())
    groups[type_constraint(node.op, node.opset, i).group].push_back(i);
  groups.erase(0);
  for (const auto& [group, inputs] : groups) {
    const DType first = mending.type(inputs[0]);
    const auto other =
        std::ranges::find_if(inputs, [&](size_t i) { return mending.type(i) != first; });
    if (other == inputs.end()) continue;
    const DType type = common_type(mending, inputs);
    // A quantized tensor and its zero point have no wider type in common, and Mod has two meanings.
    if ((is_byte(first) && is_byte(mending.type(*other)) && !is_byte(type)) ||
        (node.is("Mod") && is_floating(type) && !node.attributes.flag("fmod")))
      continue;
    const auto data =
        std::ranges::find(inputs, nullptr, [&](size_t i) { return mending.constant(i); });
    const DType before = data != inputs.end() ? mending.type(*data) : type;
    const std::string complaint = format("mixes {} with {}", first, mending.type(*other));
    std::set<std::string> cast;
    for (const size_t i : inputs) {
      if (mending.type(i) == type) continue;
      cast.insert(quote(mending.model().name(node.input(i))));
      mending.set_input(i, mending.cast(node.input(i), type));
    }
    mending
        .report(complaint, format("{} {} cast to {}", enumerate({cast.begin(), cast.end()}),
                                  cast.size() > 1 ? "are" : "is", type))
        .changes_results = true;
    if (groups.size() == 1) narrow_nested_result(mending, before, type);
  }
}

void cast_unfit_data(Mending& mending) {
  const Node& node = mending.node;
  const DType type = mending.type(0);
  if (mending.arithmetic_inputs().empty() || !is_arithmetic(type) || ever_takes(node.op, type))
    return;
  const std::string complaint = format("gets {}, which it never takes in ONNX", type);
  const bool is_bool = type == DType::boolean;
  const auto cast_to = [&](DType wanted) {
    mending.report(complaint, format("its input is cast to {}, as in PyTorch", wanted))
        .changes_results = true;
    mending.set_input(0, mending.cast(node.input(0), wanted));
  };
  if (is_any_of(node, {"Ceil", "Floor", "Round"})) {
    mending.report(complaint, "it becomes an Identity");
    mending.become("Identity", node.inputs);
  } else if (is_bool && node.inputs.size() == 2 && is_any_of(node, {"Add", "Max", "Min", "Mul"})) {
    const char* logical = is_any_of(node, {"Add", "Max"}) ? "Or" : "And";
    mending.report(complaint, format("it becomes an {}, as in PyTorch", logical)).changes_results =
        true;
    mending.become(logical, node.inputs);
  } else if (is_bool && is_any_of(node, {"ArgMax", "ArgMin", "CumSum", "ReduceSum"})) {
    cast_to(DType::int64);
  } else if (node.inputs.size() == 1 && !ever_takes(node.op, DType::int64)) {
    cast_to(DType::float32);
  } else {
    mending.report(complaint);
  }
}

}  // namespace onnxrun
