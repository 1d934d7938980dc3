// Where a Context puts the results of a segment: in the arena, around what earlier segments and
// outer graphs have pinned there.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "engine/compile/layouts.h"
#include "engine/run/context.h"
#include "engine/run/shortage.h"

namespace onnxrun {
namespace {

/// A smaller tensor that outlives its segment comes from the heap. Pinning it would save little,
/// and a loop that carries a pinned tensor is placed anew in each iteration.
constexpr size_t least_pinned_bytes = size_t{256} << 10;

/// Keeping the results of invariant steps may take this many bytes, and this part of the arena,
/// more than computing them in each run.
constexpr size_t keeping_allowance = size_t{32} << 20;
constexpr size_t keeping_divisor = 8;

}  // namespace

void Context::claim_memory(size_t segment, size_t index) {
  // Small tensors get room to grow, so that most tokens of a decoder leave everything in place.
  constexpr size_t largest_rounded = 16384;
  const Step& step = plan_->steps[index];
  SegmentState& state = segments_[segment];
  state.needs_placing |= supervisor_->memory_limit() > 0;
  state.scratch_bytes = std::max(state.scratch_bytes, steps_[index].routine->scratch_bytes());
  if (step.kind != Step::Kind::compute) return;
  for (const SlotId id : step.outputs) {
    if (plan_->slots[id].escapes) continue;
    const size_t size = bytes(id);
    const size_t room = size > largest_rounded ? size : std::bit_ceil(size);
    state.needs_placing |= std::exchange(slots_[id].room, room) != room;
  }
  const std::optional<SlotId> donor = donor_for(step, index);
  state.needs_placing |= std::exchange(steps_[index].donor, donor) != donor;
}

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

std::vector<Context::Resident> Context::residents_at(size_t segment) const {
  std::vector<Resident> residents;
  if (workspace_->pins().empty()) return residents;
  const auto [begin, end] = plan_->segments[segment];
  std::unordered_map<const void*, SlotId> expiring;
  for (size_t index = begin; index < end; ++index) {
    for (const SlotId id : plan_->steps[index].last_uses) {
      if (is_sole_owner(slots_[id].tensor)) expiring[slots_[id].data] = id;
    }
  }
  for (const Workspace::Pin& pin : workspace_->pins()) {
    const auto found = expiring.find(pin.address());
    const SlotId id = found != expiring.end() ? found->second : no_slot;
    const size_t last = id != no_slot ? plan_->slots[id].last_step : end;
    residents.emplace_back(Lifetime{pin.bytes, begin, last, pin.offset}, id);
  }
  return residents;
}

Context::SegmentState Context::placed(size_t segment, std::vector<Resident> residents,
                                      bool keeps) const {
  const auto [begin, end] = plan_->segments[segment];
  // A subgraph places its tensors in the same arena, so what it reads has to be pinned too.
  const size_t horizon = plan_->steps[end - 1].kind == Step::Kind::control ? end - 1 : end;
  SegmentState state{.needs_placing = false, .residents = std::move(residents)};
  std::vector<Lifetime> lifetimes;
  std::unordered_map<SlotId, size_t> lifetime_of;
  for (const auto& [lifetime, id] : state.residents) {
    if (id != no_slot) lifetime_of[id] = lifetimes.size();
    lifetimes.push_back(lifetime);
  }
  for (size_t index = begin; index < end; ++index) {
    const Step& step = plan_->steps[index];
    if (!step.executes()) continue;
    state.scratch_bytes = std::max(state.scratch_bytes, steps_[index].routine->scratch_bytes());
    if (keeps && step.is_invariant) {
      state.invariant.push_back(index);
      for (const SlotId id : step.outputs)
        state.kept_bytes += plan_->slots[id].is_worth_keeping ? slots_[id].room : 0;
      continue;
    }
    state.active.push_back(index);
    if (step.kind != Step::Kind::compute) continue;

    for (const SlotId id : step.outputs) {
      const Slot& slot = plan_->slots[id];
      const bool outlasts = slot.last_step >= horizon;
      if (slot.escapes || slot.extends != no_slot ||
          (outlasts && slots_[id].room < least_pinned_bytes)) {
        state.separate.push_back(id);
        continue;
      }
      const auto donor = id == step.outputs[0] ? steps_[index].donor : std::nullopt;
      const auto shared = lifetime_of.find(donor.value_or(no_slot));
      const size_t own = shared != lifetime_of.end() ? shared->second : lifetimes.size();
      if (own == lifetimes.size()) lifetimes.push_back({slots_[id].room, index});
      lifetimes[own].last = std::min(slot.last_step, end);
      lifetimes[own].outlasts = outlasts;
      lifetime_of[id] = own;
      (outlasts ? state.pinned_offsets : state.arena_offsets).emplace_back(id, 0);
    }
  }

  const ArenaLayout layout = plan_arena(lifetimes);
  for (auto* offsets : {&state.arena_offsets, &state.pinned_offsets}) {
    for (auto& [id, offset] : *offsets) offset = layout.offsets[lifetime_of[id]];
  }
  state.arena_bytes = layout.bytes;
  state.peak_live_bytes = layout.peak_live_bytes;
  return state;
}

void Context::place(size_t segment, const std::vector<Resident>& residents) {
  // A memory limit counts what one run takes, and would miss what is kept between runs.
  SegmentState state = placed(segment, residents, supervisor_->memory_limit() == 0);
  size_t kept = state.kept_bytes;
  for (size_t i = 0; i < segment && state.kept_bytes > 0; ++i) kept += segments_[i].kept_bytes;
  if (kept > keeping_allowance) {
    SegmentState plain = placed(segment, residents, false);
    if (state.arena_bytes + kept >
        plain.arena_bytes + (plain.arena_bytes / keeping_divisor) + keeping_allowance)
      state = std::move(plain);
  }
  for (const size_t index : state.invariant) {
    for (const SlotId id : plan_->steps[index].outputs)
      slots_[id].is_kept = plan_->slots[id].is_worth_keeping;
  }
  for (const size_t index : state.active) {
    for (const SlotId id : plan_->steps[index].outputs) {
      if (std::exchange(slots_[id].is_kept, false)) slots_[id].tensor = {};
    }
  }
  segments_[segment] = std::move(state);
}

void Context::provide_memory(size_t segment) {
  const SegmentState& state = segments_[segment];
  if (const std::vector residents = residents_at(segment);
      state.needs_placing || residents != state.residents)
    place(segment, residents);
  if (supervisor_->memory_limit() > 0) require_memory(segment);

  workspace_->reserve(state.arena_bytes, state.scratch_bytes);
  for (const auto& [id, offset] : state.arena_offsets)
    slots_[id].data = workspace_->arena().data() + offset;
  for (const auto& [id, offset] : state.pinned_offsets)
    hold(id, workspace_->pin(offset, fact(id).type, shape(id)));
  for (const SlotId id : state.separate) hold(id, own_memory(id));

  if (profile_ == nullptr) return;
  profile_->arena_bytes = std::max(profile_->arena_bytes, state.arena_bytes);
  profile_->peak_live_bytes = std::max(profile_->peak_live_bytes, state.peak_live_bytes);
  profile_->scratch_bytes = std::max(profile_->scratch_bytes, state.scratch_bytes);
}

void Context::require_memory(size_t segment) const {
  const SegmentState& state = segments_[segment];
  size_t needed =
      MemoryBudget::held() + workspace_->cost_of(state.arena_bytes, state.scratch_bytes);
  for (const SlotId id : state.separate) needed += bytes(id);
  if (needed <= supervisor_->memory_limit()) return;

  Shortage shortage(needed);
  for (const size_t index : state.active) {
    if (plan_->steps[index].kind != Step::Kind::compute) continue;
    for (const SlotId id : plan_->steps[index].outputs)
      shortage.tensors.push_back({plan_->slots[id].name, fact(id), bytes(id)});
  }
  throw std::move(shortage);
}

Tensor Context::own_memory(SlotId id) const {
  if (const SlotId past = plan_->slots[id].extends; past != no_slot)
    return headroom_->extend(data(past), fact(id).type, shape(id));
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i] == nullptr || plan_->slots[plan_->outputs[i]].owner != id) continue;
    const Tensor& buffer = buffers_[i]->second;
    // The output may be a view, whose own shape a later segment decides.
    if (buffer.type() == fact(id).type && buffer.bytes() == bytes(id))
      return buffer.reshaped(shape(id));
  }
  return uninitialized_tensor(fact(id).type, shape(id));
}

}  // namespace onnxrun
