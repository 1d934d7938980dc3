#include "engine/compile/weights.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "graph/core/memory.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

/// Whether weights that were packed for `first` serve `second` too, whatever its data.
bool can_share(const Node& first, const Implementation& implementation, const Node& second) {
  for (size_t i = 0; i < std::max(first.inputs.size(), second.inputs.size()); ++i) {
    if (implementation.holds(i) && first.input(i) != second.input(i)) return false;
  }
  // With output_shape, the padding depends on the data.
  return first.schema->number == second.schema->number &&
         first.attributes.are_same_as(second.attributes, "epilogue") &&
         !first.attributes.has("output_shape");
}

Tensor clone_in_parallel(const Tensor& tensor) {
  Tensor copy = uninitialized_tensor(tensor.type(), tensor.shape());
  parallel_for(static_cast<int64_t>(tensor.bytes()), 1, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<std::byte*>(copy.mutable_data()) + begin,
                static_cast<const std::byte*>(tensor.data()) + begin, end - begin);
  });
  return copy;
}

}  // namespace

Prepared WeightStore::prepare(const Step& step, const Model& model, const Inference& facts) {
  const Node& node = step.node;
  // Without a type for its result, the node is in a branch that fails if it is ever taken.
  if (node.outputs.empty() || facts[node.outputs.back()].type == DType::undefined) return nullptr;
  if (const auto found = by_result_.find(node.outputs.back()); found != by_result_.end())
    return found->second;

  std::vector<const Tensor*> constants;
  for (const ValueId id : node.inputs) constants.push_back(model.constant(id));
  const Prepared own =
      onnxrun::prepare(*step.dispatch.kernel,
                       {NodeView(node, facts.inputs_of(node)), step.dispatch.options, constants,
                        std::ranges::count(model.graph.outputs, node.outputs[0]) > 0});
  if (!own) return nullptr;
  const auto [begin, end] = owners_.equal_range(node.input(1));
  for (const auto& [earlier, shared] : std::ranges::subrange(begin, end) | std::views::values) {
    if (shared->backend() == own->backend() && can_share(earlier, *shared, node))
      return by_result_[node.outputs.back()] = shared;
  }
  if (std::ranges::any_of(std::views::iota(size_t{0}, node.inputs.size()),
                          [&](size_t i) { return own->holds(i); }))
    owners_.emplace(node.input(1), Owner{node, own});
  to_pack_.push_back(own.get());
  return by_result_[node.outputs.back()] = own;
}

void WeightStore::take_all(Plans& plans) {
  copy_constants(plans.plain);
  copy_constants(plans.growing);
  for (Implementation* implementation : to_pack_) implementation->pack();
}

void WeightStore::copy_constants(Plan& plan) {
  for (Slot& slot : plan.slots) {
    if (!may_be_borrowed(slot.constant)) continue;
    const auto [copy, is_new] = copies_.try_emplace(slot.value);
    if (is_new) copy->second = clone_in_parallel(slot.constant);
    slot.constant = copy->second;
  }
  for (Step& step : plan.steps) {
    for (Plan& subplan : step.subplans) copy_constants(subplan);
  }
}

}  // namespace onnxrun
