#include "engine/compile/invariants.h"

#include <algorithm>

#include "graph/core/types.h"

namespace onnxrun {
namespace {

/// The slots whose memory may be handed on: to the caller, to a subgraph or to a sequence.
std::vector<bool> handed_on(const Plan& plan) {
  std::vector<bool> flags;
  for (const Slot& slot : plan.slots)
    flags.push_back(slot.is_output || slot.extends != no_slot || holds_objects(slot.fact.type));
  for (const Step& step : plan.steps) {
    for (const SlotId id : step.inputs) {
      if (id != no_slot && step.ends_segment()) flags[plan.slots[id].owner] = true;
    }
  }
  return flags;
}

}  // namespace

void mark_invariants(Plan& plan) {
  const std::vector<bool> is_handed_on = handed_on(plan);
  for (const Segment& segment : plan.segments) {
    // Other segments decide for themselves what they keep.
    const auto is_invariant = [&](SlotId id) {
      const Slot& slot = plan.slots[id];
      return slot.origin == Slot::Origin::computed && slot.first_step >= segment.begin &&
             plan.steps[slot.first_step].is_invariant;
    };
    const auto is_fixed = [&](SlotId id) {
      return id == no_slot || plan.slots[id].is_early || is_invariant(id);
    };
    for (size_t index = segment.begin; index < segment.end; ++index) {
      Step& step = plan.steps[index];
      step.is_invariant =
          (step.kind == Step::Kind::compute || step.kind == Step::Kind::view) &&
          !step.node.has(Trait::random) && std::ranges::all_of(step.inputs, is_fixed) &&
          std::ranges::none_of(step.outputs, [&](SlotId id) { return is_handed_on[id]; });
      for (const SlotId id : step.inputs) {
        if (id == no_slot || !step.executes() || step.is_invariant) continue;
        const SlotId owner = plan.slots[id].owner;
        const Slot& slot = plan.slots[owner];
        plan.slots[owner].is_worth_keeping =
            slot.origin == Slot::Origin::computed && plan.steps[slot.first_step].is_invariant;
      }
    }
  }
}

}  // namespace onnxrun
