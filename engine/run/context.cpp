#include "engine/run/context.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ranges>
#include <unordered_set>

#include "engine/run/buffers.h"
#include "engine/run/control_flow.h"
#include "engine/run/shortage.h"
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

/// Under AddressSanitizer, closes the arena while a kernel runs, so that only its operands are
/// opened.
class Quarantine {
 public:
  explicit Quarantine(const Buffer& arena) : arena_(arena) {
    if (can_poison) poison(arena_.data(), arena_.capacity());
  }
  Quarantine(const Quarantine&) = delete;
  Quarantine& operator=(const Quarantine&) = delete;
  ~Quarantine() {
    if (can_poison) unpoison(arena_.data(), arena_.capacity());
  }

  bool covers(const void* data) const {
    return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(arena_.data()) <
           arena_.capacity();
  }

 private:
  const Buffer& arena_;
};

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

Context::Context(const Plan& plan, Headroom* headroom, std::shared_ptr<Workspace> workspace)
    : plan_(&plan),
      headroom_(headroom),
      workspace_(std::move(workspace)),
      slots_(plan.slots.size()),
      steps_(plan.steps.size()),
      segments_(plan.segments.size()) {
  for (size_t id = 0; id < slots_.size(); ++id) {
    slots_[id].tensor = plan.slots[id].constant;
    slots_[id].data = slots_[id].tensor.data();
  }
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (const Plan& subplan : plan.steps[index].subplans)
      steps_[index].children.push_back(Context(subplan, headroom, workspace_));
  }
}

const Fact& Context::fact(SlotId id) const {
  return plan_->slots[id].origin == Origin::constant ? plan_->slots[id].fact : slots_[id].fact;
}

std::vector<Tensor> Context::run(std::span<const Tensor> feeds, const Supervisor& supervisor,
                                 Profile* profile, std::span<const Buffered> buffers) {
  supervisor_ = &supervisor;
  profile_ = profile;
  buffers_ = buffers;
  for (size_t i = 0; i < feeds.size(); ++i) accept(plan_->inputs[i], feeds[i], 0);
  try {
    return run_segments();
  } catch (const Shortage& shortage) {
    throw refusal(shortage, *plan_, feeds, supervisor.memory_limit());
  } catch (const RunFailure& failure) {
    // The allocation that failed may be a small part of what the run is known to need.
    const size_t limit = supervisor.memory_limit();
    if (failure.fault.kind == ErrorKind::memory && limit > 0 && forecast(*plan_, feeds) > limit)
      throw refusal(Shortage(0), *plan_, feeds, limit);
    throw;
  }
}

std::vector<Tensor> Context::run_nested(std::span<Tensor> feeds, size_t first_spent, size_t spent,
                                        const Supervisor& supervisor, Profile* profile) {
  supervisor_ = &supervisor;
  profile_ = profile;
  is_nested_ = true;
  for (size_t i = 0; i < feeds.size(); ++i) accept(plan_->inputs[i], feeds[i], 0);
  for (size_t i = first_spent; i < first_spent + spent; ++i) {
    const SlotId id = plan_->inputs[i];
    if (!plan_->slots[id].is_early) hold(id, std::exchange(feeds[i], {}));
  }
  return run_segments();
}

std::vector<Tensor> Context::run_segments() {
  try {
    supervisor_->checkpoint();
    for (size_t segment = 0; segment < segments_.size(); ++segment) {
      if (segment >= first_stale_segment_) resolve(segment);
      current_step_ = plan_->segments[segment].end - 1;
      require_fitting_buffers(segment);
      provide_memory(segment);
      execute(segment);
    }
    std::vector<Tensor> outputs = take_outputs();
    release_all();
    return outputs;
  } catch (const Interruption&) {
    release_all();
    throw;
  } catch (const std::exception&) {
    release_all();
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

void Context::execute(size_t segment) {
  execute_invariants(segment);
  for (const size_t index : segments_[segment].active) execute_step(segment, index);
}

void Context::execute_invariants(size_t segment) {
  std::vector<size_t> needed;
  std::unordered_set<SlotId> read;
  const auto is_missing = [&](SlotId id) {
    return slots_[id].is_kept ? slots_[id].tensor.type() == DType::undefined : read.contains(id);
  };
  for (const size_t index : std::views::reverse(segments_[segment].invariant)) {
    if (std::ranges::none_of(plan_->steps[index].outputs, is_missing)) continue;
    needed.push_back(index);
    for (const SlotId id : plan_->steps[index].inputs) {
      if (id != no_slot) read.insert(plan_->slots[id].owner);
    }
  }
  for (const size_t index : std::views::reverse(needed)) {
    const std::vector<SlotId>& outputs = plan_->steps[current_step_ = index].outputs;
    try {
      for (const SlotId id : outputs) hold(id, uninitialized_tensor(fact(id).type, shape(id)));
      execute_step(segment, index);
    } catch (...) {
      for (const SlotId id : outputs) slots_[id].tensor = {};
      throw;
    }
  }
}

void Context::execute_step(size_t segment, size_t index) {
  supervisor_->checkpoint();
  current_step_ = index;
  const Step& step = plan_->steps[index];
  // The time of a subgraph's nodes counts as their parent's.
  const bool is_timed = profile_ != nullptr && !is_nested_ && step.kind != Kind::observe;
  const auto start = is_timed ? Clock::now() : Clock::time_point{};
  if (step.kind == Kind::compute) {
    call(index, nullptr);
  } else {
    deliver(step, run_boundary(index), segment + 1);
  }
  if (supervisor_->observer() != nullptr && !is_nested_) show_results(segment, index);
  release(step.last_uses);
  if (is_timed) profile_->nodes.push_back(profile_of(*plan_, step, *steps_[index].routine, start));
}

void Context::show_results(size_t segment, size_t index) const {
  for (const SlotId result : plan_->steps[index].outputs) {
    const auto show = [&](SlotId id) {
      supervisor_->observer()->see(plan_->slots[id].value, view(id), plan_->slots[id].layout);
    };
    if (!is_arithmetic(fact(result).type)) continue;
    show(result);
    const size_t end = std::min(plan_->slots[result].last_step, plan_->segments[segment].end);
    for (size_t later = index + 1; later < end; ++later) {
      const Step& step = plan_->steps[later];
      if (step.kind == Kind::view && plan_->slots[step.outputs[0]].owner == result)
        show(step.outputs[0]);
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

void Context::call(size_t index, Tensor* results) {
  const Step& step = plan_->steps[index];
  input_addresses_.clear();
  output_addresses_.clear();
  for (const SlotId id : step.inputs)
    input_addresses_.push_back(id == no_slot ? nullptr : data(id));
  for (const SlotId id : step.outputs) output_addresses_.push_back(const_cast<void*>(data(id)));
  const bool is_spent = results != nullptr && !step.inputs.empty() &&
                        std::ranges::count(step.last_uses, step.inputs[0]) > 0 &&
                        is_sole_owner(slots_[step.inputs[0]].tensor);
  const Quarantine quarantine(workspace_->arena());
  for (const auto* operands : {&step.inputs, &step.outputs}) {
    for (size_t i = 0; can_poison && i < operands->size(); ++i) {
      const SlotId id = (*operands)[i];
      if (id != no_slot && quarantine.covers(data(id))) unpoison(data(id), bytes(id));
    }
  }
  steps_[index].routine->run({input_addresses_.data(), output_addresses_.data(),
                              workspace_->scratch(), results, is_spent});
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
  for (const SlotId id : step.inputs) {
    const Tensor* held = id == no_slot ? nullptr : &slots_[plan_->slots[id].owner].tensor;
    if (held == nullptr) {
      inputs.emplace_back();
    } else {
      inputs.push_back(held->type() != DType::undefined ? held->reshaped(shape(id)) : view(id));
    }
  }
  if (step.kind == Kind::observe) return inputs;
  release(step.last_uses);
  return run_subgraphs(step, steps_[index].children, inputs, *supervisor_, profile_);
}

void Context::deliver(const Step& step, std::vector<Tensor> results, size_t next_segment) {
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    accept(step.outputs[i], results[i], next_segment);
    if (step.kind != Kind::observe) hold(step.outputs[i], std::move(results[i]));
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
    // the output that it was given for. So does a feed that a subgraph owns. All else is copied.
    const SlotId owner = plan_->slots[id].owner;
    Tensor& held = slots_[owner].tensor;
    const auto buffer = std::ranges::find_if(buffers_, [&](Buffered each) {
      return each != nullptr && each->second.data() == held.data();
    });
    const Slot& slot = plan_->slots[owner];
    const bool may_pass = slot.origin != Origin::feed || (!slot.escapes && is_sole_owner(held));
    const bool is_its_own =
        !slot.is_early && may_pass && held.type() != DType::undefined &&
        (buffer == buffers_.end() || buffer - buffers_.begin() == std::ssize(outputs));
    outputs.push_back(is_its_own ? std::exchange(held, {}).reshaped(shape(id)) : clone(view(id)));
  }
  return outputs;
}

void Context::release(std::span<const SlotId> ids) {
  for (const SlotId id : ids) {
    if (slots_[id].tensor.type() != DType::undefined && !slots_[id].is_kept) slots_[id].tensor = {};
  }
}

void Context::release_all() {
  release(held_);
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
