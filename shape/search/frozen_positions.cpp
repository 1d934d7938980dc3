#include <algorithm>

#include "shape/rules/parameters.h"
#include "shape/search/frozen_values.h"

namespace onnxrun {
namespace {

/// A number that a node applies along an axis.
struct Along {
  std::string_view role;
  Dim number;
  size_t axis;
};

std::vector<Along> slice_numbers(const NodeView& slice) {
  const auto axes = slice.axes(3, slice.rank(0));
  std::vector<Along> all;
  const auto add = [&](std::string_view role, const Dims& numbers) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      // The last element, and the usual steps, say nothing of a size.
      if (numbers[i] != -1 && (role != "step" || (numbers[i] != 1 && numbers[i] != 2)))
        all.push_back({role, numbers[i], axes ? axes->at(i) : i});
    }
  };
  add("start", slice.list("starts", 1).value());
  add("end", slice.list("ends", 2).value());
  add("step", slice.list("steps", 4).value_or(Dims{}));
  return all;
}

std::vector<Along> numbers_along_axes(const NodeView& view) {
  const Node& node = view.node();
  if (node.is("Slice")) return slice_numbers(view);
  if (node.is("TopK") && view.has_input(1)) return {{"k", view.integer(1), view.axis()}};
  std::vector<Along> all;
  if ((node.is("Gather") || node.is("GatherElements")) && view.input(1).values) {
    for (const Dim& index : view.integers(1)) {
      if (index != -1) all.push_back({"index", index, view.axis()});
    }
  }
  if (node.is("AveragePool") || node.is("LpPool") || node.is("MaxPool")) {
    for (size_t axis = 2; const WindowAxis& window : pool_window(view)) {
      // Pools of 2 and 3 are in most networks, down to the smallest sizes.
      const bool is_usual = window.kernel.number() <= (node.is("MaxPool") ? 3 : 1);
      if (window.pad_begin == 0 && !is_usual) all.push_back({"kernel", window.kernel, axis});
      ++axis;
    }
  }
  return all;
}

/// The pools of a pyramid have fixed numbers of bins, of which the first is 1.
bool is_beside_global_pool(const Node& pool, const Trial& trial) {
  return std::ranges::any_of(trial.changes(), [&](const Site* site) {
    return has_large_kernel(*site->node) && site->node->input(0) == pool.input(0);
  });
}

}  // namespace

std::optional<Lookalike> frozen_position(const Node& node, const Trial& trial) try {
  const Node& edited = trial.facts().as_judged(node);
  const std::vector<const Fact*> inputs = trial.facts().inputs_of(edited);
  const NodeView view(edited, inputs);
  for (const auto& [role, number, axis] : numbers_along_axes(view)) {
    const Dim& size = view.size({0, axis});
    const auto traced = trial.hypothesis().trace.number(size);
    if (!traced || !number.is_number() || number.number() == INT64_MIN) continue;
    // Nobody counts across half an axis, unless the number comes from its size.
    const int64_t distance = std::abs(number.number());
    if ((distance >= std::max<int64_t>(*traced / 2, 1) && distance <= *traced) ||
        (role == "kernel" && is_beside_global_pool(node, trial)))
      return Lookalike{format("the {} {}", role, number), size};
  }
  return std::nullopt;
} catch (const Undetermined&) {
  return std::nullopt;  // Its axes depend on data, so nothing ties its numbers to a size.
}

}  // namespace onnxrun
