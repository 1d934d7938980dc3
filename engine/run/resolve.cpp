// What a Context does when sizes have changed: run the rules, bind kernels, and place tensors.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "engine/compile/layouts.h"
#include "engine/run/context.h"
#include "graph/core/text.h"
#include "kernels/dispatch/bind.h"

namespace onnxrun {

void Context::resolve(size_t segment) {
  const auto [begin, end] = plan_->segments[segment];
  for (current_step_ = begin; current_step_ < end; ++current_step_) {
    uint64_t versions = 0;
    for (const SlotId id : plan_->steps[current_step_].inputs) {
      if (id != no_slot) versions += slots_[id].version;
    }
    if (steps_[current_step_].resolved_for == versions) continue;
    supervisor_->checkpoint();
    resolve_step(segment, current_step_);
    claim_memory(segment, current_step_);
    steps_[current_step_].resolved_for = versions;
  }
  current_step_ = end - 1;
  if (segments_[segment].needs_placing) place(segment);
  first_stale_segment_ = segment + 1;
}

void Context::resolve_step(size_t segment, size_t index) {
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
    return;
  }

  for (size_t i = 0; i < outputs.size() && !step.ends_segment(); ++i) {
    outputs[i].values.reset();
    update_fact(step.outputs[i], outputs[i]);
    // Binding may make tables that grow with the result.
    if (step.kind == Step::Kind::compute && supervisor_->memory_limit() > 0)
      require_memory(bytes(step.outputs[i]), segment, index + 1);
  }
  if (step.kind != Step::Kind::compute && step.kind != Step::Kind::allocate) return;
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
  steps_[index].routine = bind_kernel(step.dispatch, step.node, inputs, outputs,
                                      layouts(step.inputs), layouts(step.outputs));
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

/// An input whose memory the step's output can take over.
std::optional<SlotId> Context::donor_for(const Step& step, size_t index) const {
  if (!step.dispatch.kernel->in_place) return std::nullopt;
  const SlotId output = step.outputs[0];
  const auto matches_output = [&](SlotId id) {
    return fact(id).type == fact(output).type && fact(id).shape == fact(output).shape &&
           same_order(fact(id), plan_->slots[id].layout, plan_->slots[output].layout);
  };
  for (const SlotId candidate : step.inputs) {
    if (candidate == no_slot) continue;
    const SlotId owner = plan_->slots[candidate].owner;
    // Another view of the same memory would be read after it has been overwritten.
    const bool is_safe = std::ranges::all_of(step.inputs, [&](SlotId id) {
      return id == no_slot || plan_->slots[id].owner != owner || matches_output(id);
    });
    if (plan_->slots[owner].last_step == index && is_safe) return owner;
  }
  return std::nullopt;
}

void Context::claim_memory(size_t segment, size_t index) {
  // Small tensors get room to grow, so that most tokens of a decoder leave everything in place.
  constexpr size_t largest_rounded = 16384;
  const Step& step = plan_->steps[index];
  SegmentState& state = segments_[segment];
  state.needs_placing |= supervisor_->memory_limit() > 0;
  state.scratch_bytes = std::max(state.scratch_bytes, steps_[index].routine.scratch_bytes());
  if (step.kind != Step::Kind::compute) return;
  for (const SlotId id : step.outputs) {
    if (plan_->slots[id].is_output) continue;
    const size_t size = bytes(id);
    const size_t room = size > largest_rounded ? size : std::bit_ceil(size);
    state.needs_placing |= std::exchange(slots_[id].room, room) != room;
  }
  const std::optional<SlotId> donor = donor_for(step, index);
  state.needs_placing |= std::exchange(steps_[index].donor, donor) != donor;
}

void Context::place(size_t segment) {
  const auto [begin, end] = plan_->segments[segment];
  SegmentState state;
  std::vector<Lifetime> lifetimes;
  std::unordered_map<SlotId, size_t> lifetime_of;
  for (size_t index = begin; index < end; ++index) {
    const Step& step = plan_->steps[index];
    if (step.kind < Step::Kind::compute) continue;
    state.active.push_back(index);
    state.scratch_bytes = std::max(state.scratch_bytes, steps_[index].routine.scratch_bytes());
    if (step.kind != Step::Kind::compute) continue;

    for (const SlotId id : step.outputs) {
      const Slot& slot = plan_->slots[id];
      if (slot.is_output || slot.last_step >= end) {
        state.separate.push_back(id);
        continue;
      }
      const auto donor = id == step.outputs[0] ? steps_[index].donor : std::nullopt;
      if (const auto shared = lifetime_of.find(donor.value_or(no_slot));
          shared != lifetime_of.end()) {
        lifetimes[lifetime_of[id] = shared->second].last = slot.last_step;
      } else {
        lifetime_of[id] = lifetimes.size();
        lifetimes.push_back({slots_[id].room, index, slot.last_step});
      }
    }
  }

  const ArenaLayout layout = plan_arena(lifetimes);
  if (supervisor_->memory_limit() > 0) {
    size_t needed = layout.bytes + state.scratch_bytes;
    for (const SlotId id : state.separate) needed += bytes(id);
    require_memory(needed, segment, end);
  }
  for (const auto& [id, lifetime] : lifetime_of)
    state.arena_offsets.emplace_back(id, layout.offsets[lifetime]);
  state.arena_bytes = layout.bytes;
  state.peak_live_bytes = layout.peak_live_bytes;
  state.needs_placing = false;
  segments_[segment] = std::move(state);
}

void Context::require_memory(size_t needed, size_t segment, size_t end) const {
  constexpr size_t most_named = 3;
  if (needed <= supervisor_->memory_limit()) return;
  std::vector<SlotId> largest;
  for (size_t index = plan_->segments[segment].begin; index < end; ++index) {
    if (plan_->steps[index].kind != Step::Kind::compute) continue;
    for (const SlotId id : plan_->steps[index].outputs) {
      if (fact(id).has_known_shape()) largest.push_back(id);
    }
  }
  std::ranges::stable_sort(largest, std::greater{}, [&](SlotId id) { return bytes(id); });
  largest.resize(std::min(largest.size(), most_named));

  std::string message = format("the run needs at least {} bytes, and its memory limit is {}",
                               needed, supervisor_->memory_limit());
  std::vector<std::string> names;
  for (const SlotId id : largest) {
    message +=
        detail_line(names.empty() ? "largest" : "",
                    format("{}  {}, {} bytes", quote(plan_->slots[id].name), fact(id), bytes(id)));
    names.push_back(plan_->slots[id].name);
  }
  throw Interruption(ErrorKind::memory, message, {}, names);
}

}  // namespace onnxrun
