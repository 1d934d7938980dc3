// Tracing turns arange(size) into a constant, which then serves as positions or as row numbers.
#include "shape/repair/edit.h"
#include "shape/rule.h"

namespace onnxrun {
namespace {

/// Whether it counts from 0 along one axis. A lone 0 in a list is too common to mean anything.
bool is_range(const Fact& fact) {
  if (fact.type != DType::int64 || !fact.has_known_values()) return false;
  const auto count = std::ssize(*fact.values);
  if (std::ranges::count(*fact.shape, count) == 0 || (count < 2 && fact.shape->size() < 2))
    return false;
  for (int64_t i = 0; i < count; ++i) {
    if ((*fact.values)[i].numerator != i) return false;
  }
  return count > 0;
}

}  // namespace

std::vector<Edit> range_edits(const Node& node, const Surroundings& around) {
  constexpr int64_t first_opset_with_range = 11;
  if (around.traced_sizes.empty() || node.opset < first_opset_with_range) return {};
  std::vector<Edit> edits;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const ValueId id = node.inputs[input];
    if (around.history.model().constant(id) == nullptr ||
        rule_for(node).parameter(input).decides_sizes)
      continue;
    const Tensor& constant = *around.history.model().constant(id);
    if (constant.size() > largest_shape_constant || !is_range(Fact::with_values(constant)))
      continue;
    const Dims written = to_dims(constant.shape());
    for (size_t axis = 0; axis < written.size(); ++axis) {
      for (const Dim& size : around.traced_sizes) {
        if (written[axis] != constant.size() || around.trace.at(size) != written[axis]) continue;
        Dims shape = written;
        shape[axis] = size;
        edits.push_back({Edit::Kind::range, shape, cost_of_freeing(written[axis], size),
                         around.trace.blame(shape), input});
      }
    }
  }
  if (!edits.empty()) edits.emplace_back();
  return edits;
}

}  // namespace onnxrun
