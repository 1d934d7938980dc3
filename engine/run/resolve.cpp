// What a Context does when sizes have changed: run the rules, and bind kernels.
#include <algorithm>

#include "engine/run/context.h"
#include "kernels/dispatch/bind.h"

namespace onnxrun {

std::shared_ptr<const Routine> Context::StepState::empty_routine() {
  static const auto empty = std::make_shared<const Routine>();
  return empty;
}

void Context::resolve(size_t segment) {
  const auto [begin, end] = plan_->segments[segment];
  bool is_whole = true;
  for (current_step_ = begin; current_step_ < end; ++current_step_) {
    uint64_t versions = 0;
    for (const SlotId id : plan_->steps[current_step_].inputs) {
      if (id != no_slot) versions += slots_[id].version;
    }
    if (steps_[current_step_].resolved_for == versions) continue;
    supervisor_->checkpoint();
    if (const Step& step = plan_->steps[current_step_]; step.is_invariant) {
      // Its results may change even if their sizes do not.
      for (const SlotId id : step.outputs) {
        slots_[id].tensor = {};
        ++slots_[id].version;
      }
    }
    const bool is_bound = follow_twin(current_step_) || resolve_step(current_step_);
    claim_memory(segment, current_step_);
    steps_[current_step_].resolved_for = is_bound ? versions : StepState::unresolved;
    is_whole &= is_bound;
  }
  if (is_whole) first_stale_segment_ = segment + 1;
}

bool Context::resolve_step(size_t index) {
  const Step& step = plan_->steps[index];
  std::vector<const Fact*> inputs(step.node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step.inputs[i] != no_slot) inputs[i] = &fact(step.inputs[i]);
  }
  std::vector<Fact> outputs(step.outputs.size());
  const bool determined = apply_rule(step.node, inputs, outputs);
  if (!step.ends_segment() &&
      !(determined && std::ranges::all_of(outputs, &Fact::has_known_shape))) {
    throw Fault::unsupported("gets sizes in a form that cannot be read");
  }

  if (step.kind == Step::Kind::evaluate) {
    std::vector<const Tensor*> tensors(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (step.inputs[i] != no_slot) tensors[i] = &slots_[step.inputs[i]].tensor;
    }
    const std::vector<Tensor> results = evaluate(step.node, inputs, tensors, outputs);
    for (size_t i = 0; i < results.size(); ++i) keep_early(step.outputs[i], results[i]);
    return true;
  }

  for (size_t i = 0; i < outputs.size() && !step.ends_segment(); ++i) {
    outputs[i].values.reset();
    update_fact(step.outputs[i], outputs[i]);
  }
  if (step.kind != Step::Kind::compute && step.kind != Step::Kind::allocate) return true;
  if (step.kind == Step::Kind::compute &&
      std::ranges::any_of(step.outputs, [&](SlotId id) { return is_past_binding(id); })) {
    steps_[index].routine = StepState::empty_routine();
    return false;
  }
  for (const Fact& output : outputs) {
    if (step.kind == Step::Kind::allocate && output.has_known_shape())
      MemoryBudget::require_room(element_count(numbers(*output.shape)) * size_of(output.type));
  }
  const auto layouts = [&](const std::vector<SlotId>& ids) {
    std::vector<Layout> all(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != no_slot) all[i] = plan_->slots[ids[i]].layout;
    }
    return all;
  };
  steps_[index].routine = std::make_shared<const Routine>(bind_kernel(
      step.dispatch, step.node, inputs, outputs, layouts(step.inputs), layouts(step.outputs)));
  return true;
}

bool Context::follow_twin(size_t index) {
  const Step& step = plan_->steps[index];
  if (!step.twin || steps_[*step.twin].resolved_for == StepState::unresolved) return false;
  const Step& twin = plan_->steps[*step.twin];
  const auto are_same = [&](SlotId a, SlotId b) { return a == b || fact(a) == fact(b); };
  if (!std::ranges::equal(step.inputs, twin.inputs, are_same)) return false;
  for (size_t i = 0; i < step.outputs.size(); ++i)
    update_fact(step.outputs[i], fact(twin.outputs[i]));
  steps_[index].routine = steps_[*step.twin].routine;
  return true;
}

bool Context::is_past_binding(SlotId id) const {
  // A refusal should count the kernel's scratch memory too, but binding may make tables that grow
  // with the axes of the result.
  constexpr int64_t longest_axis = 1 << 16;
  constexpr size_t most_bytes = size_t{1} << 32;
  const size_t limit = supervisor_->memory_limit();
  return limit > 0 && bytes(id) > limit &&
         (bytes(id) > most_bytes ||
          std::ranges::any_of(shape(id), [](int64_t size) { return size > longest_axis; }));
}

bool Context::update_fact(SlotId id, Fact fact) {
  SlotState& slot = slots_[id];
  if (slot.fact == fact) return false;
  slot.fact = std::move(fact);
  ++slot.version;
  return true;
}

void Context::keep_early(SlotId id, Tensor tensor) {
  SlotState& slot = slots_[id];
  const bool changed = update_fact(
      id, plan_->slots[id].decides_sizes ? Fact::with_values(tensor) : Fact::of(tensor));
  // A fact without values cannot show that the values have stayed the same.
  if (!changed && !slot.fact.values) ++slot.version;
  slot.data = tensor.data();
  slot.tensor = std::move(tensor);
}

}  // namespace onnxrun
