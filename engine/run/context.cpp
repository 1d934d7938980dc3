#include "engine/run/context.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "engine/run/buffers.h"
#include "engine/run/control_flow.h"
#include "graph/core/types.h"
#include "shape/diagnose/explain.h"

namespace onnxrun {
namespace {

using Kind = Step::Kind;
using Origin = Slot::Origin;

bool has_shape_of(const Fact& fact, const Tensor& tensor) {
  return fact.type == tensor.type() && fact.shape &&
         std::ranges::equal(*fact.shape, tensor.shape(), std::equal_to<Dim>{});
}

using Clock = std::chrono::steady_clock;

NodeProfile profile_of(const Plan& plan, const Step& step, const Routine& routine,
                       Clock::time_point start) {
  using Seconds = std::chrono::duration<double>;
  const Seconds time = Clock::now() - start;
  std::string name = step.node.name;
  for (size_t i = 0; i < step.outputs.size() && name.empty(); ++i)
    name = plan.slots[step.outputs[i]].name;
  return {name,
          label_of(step.node),
          routine.implementation(),
          time.count(),
          routine.flops,
          Seconds(start.time_since_epoch()).count(),
          routine.backend == Backend::onednn ? "onednn" : "native"};
}

/// The exception that is being handled, as a failure of `node` unless it is one of a subgraph's.
RunFailure current_failure(const Node& node) {
  try {
    throw;
  } catch (RunFailure& nested) {
    return std::move(nested);
  } catch (const Fault& fault) {
    return {fault, node};
  } catch (const Error& error) {
    return {Fault(format("cannot run: {}", error.what()), {}, error.kind()), node};
  } catch (const std::bad_alloc&) {
    return {Fault("ran out of memory", {}, ErrorKind::memory), node};
  } catch (const std::exception& error) {
    const std::string cause = escape(error.what());
    return {Fault::unsupported("cannot run: onnxrun cannot deal with this: " + cause), node};
  }
}

}  // namespace

Context::Context(const Plan& plan, Headroom* headroom)
    : plan_(&plan),
      headroom_(headroom),
      slots_(plan.slots.size()),
      steps_(plan.steps.size()),
      segments_(plan.segments.size()) {
  for (size_t id = 0; id < slots_.size(); ++id) {
    slots_[id].tensor = plan.slots[id].constant;
    slots_[id].data = slots_[id].tensor.data();
  }
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (const Plan& subplan : plan.steps[index].subplans)
      steps_[index].children.emplace_back(subplan, headroom);
  }
}

const Fact& Context::fact(SlotId id) const {
  return plan_->slots[id].origin == Origin::constant ? plan_->slots[id].fact : slots_[id].fact;
}

std::vector<Tensor> Context::run(std::span<const Tensor> feeds, const Supervisor& supervisor,
                                 Profile* profile, std::span<const Buffered> buffers) {
  supervisor_ = &supervisor;
  buffers_ = buffers;
  supervisor.checkpoint();
  for (size_t i = 0; i < feeds.size(); ++i) accept(plan_->inputs[i], feeds[i], 0);
  try {
    for (size_t segment = 0; segment < segments_.size(); ++segment) {
      if (segment >= first_stale_segment_) resolve(segment);
      require_fitting_buffers(segment);
      execute(segment, profile);
    }
    std::vector<Tensor> outputs = take_outputs();
    release_tensors();
    return outputs;
  } catch (const Interruption&) {
    release_tensors();
    throw;
  } catch (const std::exception&) {
    release_tensors();
    if (steps_.empty()) throw;
    fail();
  }
}

void Context::accept(SlotId id, const Tensor& tensor, size_t next_segment) {
  SlotState& slot = slots_[id];
  if (plan_->slots[id].is_early) {
    if (are_identical(slot.tensor, tensor)) return;
    keep_early(id, clone(tensor));
  } else {
    slot.data = tensor.data();
    if (has_shape_of(slot.fact, tensor)) return;
    update_fact(id, Fact::without_values(tensor));
  }
  first_stale_segment_ = std::min(first_stale_segment_, next_segment);
}

void Context::execute(size_t segment, Profile* profile) {
  const SegmentState& state = segments_[segment];
  provide_memory(state);
  for (const size_t index : state.active) {
    supervisor_->checkpoint();
    current_step_ = index;
    const Step& step = plan_->steps[index];
    if (can_poison) expose_only(step);
    const auto start = profile != nullptr ? Clock::now() : Clock::time_point{};
    if (step.kind == Kind::compute) {
      call(index, nullptr);
    } else {
      deliver(step, run_boundary(index), segment + 1);
    }
    if (profile != nullptr && step.kind != Kind::observe) {
      profile->nodes.push_back(profile_of(*plan_, step, steps_[index].routine, start));
    }
  }
  if (profile == nullptr) return;
  profile->arena_bytes = std::max(profile->arena_bytes, state.arena_bytes);
  profile->peak_live_bytes = std::max(profile->peak_live_bytes, state.peak_live_bytes);
  profile->scratch_bytes = std::max(profile->scratch_bytes, state.scratch_bytes);
}

void Context::provide_memory(const SegmentState& state) {
  arena_.reserve(state.arena_bytes);
  scratch_.reserve(state.scratch_bytes);
  for (const auto& [id, offset] : state.arena_offsets) slots_[id].data = arena_.data() + offset;
  for (const SlotId id : state.separate) {
    SlotState& slot = slots_[id];
    if (const SlotId past = plan_->slots[id].extends; past != no_slot) {
      hold(id, headroom_->extend(data(past), slot.fact.type, shape(id)));
    } else if (plan_->slots[id].is_output) {
      hold(id, output_memory(id));
    } else {
      slot.buffer.reserve(bytes(id));
      slot.data = slot.buffer.data();
    }
  }
}

void Context::require_fitting_buffers(size_t segment) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const SlotId id = plan_->outputs[i];
    const Slot& slot = plan_->slots[id];
    if (buffers_[i] != nullptr && slot.origin == Origin::computed &&
        slot.first_step < plan_->segments[segment].end)
      require_fit(buffers_[i]->first, buffers_[i]->second, fact(id).type, shape(id));
  }
}

Tensor Context::output_memory(SlotId id) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i] == nullptr || plan_->slots[plan_->outputs[i]].owner != id) continue;
    const Tensor& buffer = buffers_[i]->second;
    // The output may be a view, whose own shape a later segment decides.
    if (buffer.type() == fact(id).type && buffer.bytes() == bytes(id))
      return buffer.reshaped(shape(id));
  }
  return uninitialized_tensor(fact(id).type, shape(id));
}

void Context::expose_only(const Step& step) const {
  poison(arena_.data(), arena_.capacity());
  for (const auto* operands : {&step.inputs, &step.outputs}) {
    for (const SlotId id : *operands) {
      if (id == no_slot) continue;
      const size_t offset =
          reinterpret_cast<uintptr_t>(data(id)) - reinterpret_cast<uintptr_t>(arena_.data());
      if (offset < arena_.capacity()) unpoison(data(id), bytes(id));
    }
  }
}

void Context::call(size_t index, Tensor* results) {
  const Step& step = plan_->steps[index];
  input_addresses_.clear();
  output_addresses_.clear();
  for (const SlotId id : step.inputs)
    input_addresses_.push_back(id == no_slot ? nullptr : data(id));
  for (const SlotId id : step.outputs) output_addresses_.push_back(const_cast<void*>(data(id)));
  steps_[index].routine.run(
      {input_addresses_.data(), output_addresses_.data(), scratch_.data(), results});
}

std::vector<Tensor> Context::run_boundary(size_t index) {
  const Step& step = plan_->steps[index];
  if (step.kind == Kind::allocate) {
    std::vector<Tensor> results(step.outputs.size());
    call(index, results.data());
    return results;
  }
  std::vector<Tensor> inputs;
  inputs.reserve(step.inputs.size());
  for (const SlotId id : step.inputs) inputs.push_back(id == no_slot ? Tensor() : view(id));
  return step.kind == Kind::control
             ? run_subgraphs(step, steps_[index].children, inputs, *supervisor_)
             : inputs;
}

void Context::deliver(const Step& step, const std::vector<Tensor>& results, size_t next_segment) {
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    accept(step.outputs[i], results[i], next_segment);
    if (step.kind != Kind::observe) hold(step.outputs[i], results[i]);
  }
}

void Context::hold(SlotId id, Tensor tensor) {
  slots_[id].data = tensor.data();
  slots_[id].tensor = std::move(tensor);
  held_.push_back(id);
}

std::vector<Tensor> Context::take_outputs() {
  std::vector<Tensor> outputs;
  outputs.reserve(plan_->outputs.size());
  for (const SlotId id : plan_->outputs) {
    // Memory that this run allocated goes to the first output that has it, and a caller's buffer to
    // the output that it was given for. All else is copied.
    const SlotId owner = plan_->slots[id].owner;
    Tensor& held = slots_[owner].tensor;
    const auto buffer = std::ranges::find_if(buffers_, [&](Buffered each) {
      return each != nullptr && each->second.data() == held.data();
    });
    const bool is_its_own =
        !plan_->slots[owner].is_early && held.type() != DType::undefined &&
        (buffer == buffers_.end() || buffer - buffers_.begin() == std::ssize(outputs));
    outputs.push_back(is_its_own ? std::exchange(held, {}).reshaped(shape(id)) : clone(view(id)));
  }
  return outputs;
}

void Context::release_tensors() {
  for (const SlotId id : held_) slots_[id].tensor = {};
  held_.clear();
}

void Context::fail() const {
  RunFailure failure = current_failure(plan_->steps[current_step_].node);
  for (size_t id = 0; id < slots_.size(); ++id) {
    const Slot& slot = plan_->slots[id];
    const bool is_current = slot.origin == Origin::feed || slot.first_step < current_step_;
    if (slot.origin != Origin::constant && is_current)
      failure.observed[slot.value] = slots_[id].fact;
  }
  throw std::move(failure);
}

}  // namespace onnxrun
