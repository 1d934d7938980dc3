#include "engine/compile/twins.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

namespace onnxrun {
namespace {

/// So many earlier steps of a kernel are tried, which covers layers that alternate.
constexpr size_t most_candidates = 8;

bool are_twins(const Plan& plan, const Step& a, const Step& b) {
  const auto are_alike = [&](SlotId x, SlotId y) {
    if (x == no_slot || y == no_slot) return x == y;
    const Slot& first = plan.slots[x];
    const Slot& second = plan.slots[y];
    return first.layout == second.layout && (first.value == no_value) == (second.value == no_value);
  };
  return a.node.schema == b.node.schema && a.node.opset == b.node.opset &&
         std::ranges::equal(a.inputs, b.inputs, are_alike) &&
         std::ranges::equal(a.outputs, b.outputs, are_alike) &&
         a.node.attributes.are_same_as(b.node.attributes, "");
}

}  // namespace

void find_twins(Plan& plan) {
  for (const Segment& segment : plan.segments) {
    std::unordered_map<const Kernel*, std::vector<size_t>> by_kernel;
    for (size_t index = segment.begin; index < segment.end; ++index) {
      Step& step = plan.steps[index];
      // Packed weights and random generators belong to one node.
      if (step.kind != Step::Kind::compute || step.dispatch.implementation ||
          step.node.has(Trait::random))
        continue;
      std::vector<size_t>& earlier = by_kernel[step.dispatch.kernel];
      for (const size_t other : earlier | std::views::reverse | std::views::take(most_candidates)) {
        if (!step.twin && are_twins(plan, plan.steps[other], step)) step.twin = other;
      }
      earlier.push_back(index);
    }
  }
}

}  // namespace onnxrun
