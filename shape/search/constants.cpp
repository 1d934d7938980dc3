// Constants that tracing has folded a size into: a range, a repeated slice, a grid, a causal mask.
#include <algorithm>

#include "shape/search/edit.h"
#include "shape/search/tables.h"

namespace onnxrun {
namespace {

constexpr int64_t first_opset_with_expand = 8;
constexpr int64_t first_opset_with_range = 11;

bool broadcasts(const Node& node) {
  return is_any_of(node, {"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less",
                          "LessOrEqual", "Mul", "Or", "Sub", "Where"});
}

/// Whether a constant in this place has to have the sizes of the data beside it.
bool follows_data(const Node& node, size_t input, int64_t size) {
  const bool is_state =
      (node.is("LSTM") || node.is("GRU") || node.is("RNN")) && (input == 5 || input == 6);
  return is_state || node.is("Concat") || (broadcasts(node) && size > 1);
}

class ConstantEdits {
 public:
  ConstantEdits(const Node& node, size_t input, const Tensor& constant, const Surroundings& around,
                std::vector<Edit>& edits)
      : node_(node), input_(input), constant_(constant), around_(around), edits_(edits) {}

  void add_all() {
    for (size_t axis = 0; axis < constant_.shape().size(); ++axis) {
      for (const Dim& size : around_.traced_sizes) {
        if (around_.trace.at(size) == constant_.shape()[axis]) add_for_axis(axis, size);
      }
    }
    if (node_.opset < first_opset_with_range || !(broadcasts(node_) || node_.is("Concat"))) return;
    for (const ValueId other : node_.inputs) {
      if (other != no_value && around_.facts[other].shape) add_grid(*around_.facts[other].shape);
    }
  }

 private:
  void add(Edit::Kind kind, const Dims& shape, int cost, std::vector<size_t> collapsed = {}) {
    edits_.push_back({kind, shape, cost, around_.trace.blame(shape), input_, std::move(collapsed)});
  }

  void add_for_axis(size_t axis, const Dim& size) {
    Dims shape = to_dims(constant_.shape());
    const int64_t written = std::exchange(shape[axis], size).number();
    const int cost = cost_of_freeing(written, size);
    const bool can_count = node_.opset >= first_opset_with_range;
    if (can_count && is_range(constant_, axis)) return add(Edit::Kind::range, shape, cost);
    if (follows_data(node_, input_, written) && repeats_along(constant_, axis))
      return add(Edit::Kind::repeat, shape, cost + 1, {axis});
    if (!can_count || axis == 0 || axis + 1 != shape.size()) return;
    // One mask serves all heads, where it is broadcast.
    if ((!broadcasts(node_) && product(shape, 0, axis - 1) != 1) || !triangle_values(constant_))
      return;
    std::ranges::fill(shape, 1);
    shape[axis - 1] = shape[axis] = size;
    add(Edit::Kind::triangle, shape, cost + 1);
  }

  /// Gives it the sizes of a tensor that it meets, along all axes at once.
  void add_grid(const Dims& met) {
    Dims shape = to_dims(constant_.shape());
    std::vector<size_t> axes;
    for (size_t back = std::min(shape.size(), met.size()); back > 0; --back) {
      const size_t axis = shape.size() - back;
      const Dim& size = met[met.size() - back];
      if (around_.trace.number(size) != constant_.shape()[axis] ||
          !follows_data(node_, input_, constant_.shape()[axis]) ||
          (node_.is("Concat") &&
           axis == normalize_axis(node_.attributes.integer("axis"), shape.size())))
        continue;
      if (!repeats_along(constant_, axis) && !steps_along(constant_, axis)) return;
      shape[axis] = size;
      axes.push_back(axis);
    }
    // A step that itself changes along another axis would make it a table of products.
    for (const size_t axis : axes) {
      const auto steps = steps_along(constant_, axis);
      const auto is_even = [&](size_t other) { return repeats_along(*steps, other); };
      if (steps && !std::ranges::all_of(axes, is_even)) return;
    }
    if (!axes.empty()) add(Edit::Kind::repeat, shape, 3, axes);
  }

  const Node& node_;
  size_t input_;
  const Tensor& constant_;
  const Surroundings& around_;
  std::vector<Edit>& edits_;
};

}  // namespace

std::vector<Edit> constant_edits(const Node& node, const Surroundings& around) {
  if (around.traced_sizes.empty() || node.opset < first_opset_with_expand) return {};
  std::vector<Edit> edits;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const Tensor* constant = around.history.model().constant(node.inputs[input]);
    if (constant != nullptr && !node.schema->input(input).decides_sizes)
      ConstantEdits(node, input, *constant, around, edits).add_all();
  }
  if (!edits.empty()) edits.emplace(edits.begin());
  return edits;
}

}  // namespace onnxrun
