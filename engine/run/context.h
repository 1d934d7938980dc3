// One caller's share of a plan: sizes, bound kernels and memory.
#pragma once

#include <onnxrun/session.h>

#include <span>
#include <vector>

#include "engine/compile/plan.h"
#include "engine/run/arena.h"
#include "engine/run/supervisor.h"
#include "engine/run/workspace.h"

namespace onnxrun {

/// The caller's memory for an output, under the caller's name for that. Null if there is none.
using Buffered = const Outputs::Entry*;

class Context {
 public:
  /// A plan with caches that grow needs `headroom`.
  explicit Context(const Plan& plan, Headroom* headroom = nullptr)
      : Context(plan, headroom, std::make_shared<Workspace>()) {}

  /// `feeds` is in the order of the plan's inputs. A node's fault is thrown as a RunFailure. After
  /// that, or an Interruption, the context is as good as before. `buffers` is empty, or has an
  /// entry for each output. Kernels write straight into those that they can.
  std::vector<Tensor> run(std::span<const Tensor> feeds, const Supervisor& supervisor,
                          Profile* profile = nullptr, std::span<const Buffered> buffers = {});

  /// For the plan of a subgraph. It takes away the `spent` feeds from `first_spent` on, so that
  /// their memory is free after its last use.
  std::vector<Tensor> run_nested(std::span<Tensor> feeds, size_t first_spent, size_t spent,
                                 const Supervisor& supervisor, Profile* profile);

 private:
  Context(const Plan& plan, Headroom* headroom, std::shared_ptr<Workspace> workspace);

  struct SlotState {
    Fact fact;
    /// Goes up when the fact changes.
    uint64_t version = 0;
    const void* data = nullptr;
    /// Holds the memory of a slot, unless that lies in the arena for one segment alone.
    Tensor tensor;
    /// What it takes of the arena, if it lies there.
    size_t room = 0;
    /// Its tensor stays from run to run, until the step that makes it is resolved anew.
    bool is_kept = false;
  };

  struct StepState {
    static constexpr uint64_t unresolved = UINT64_MAX;
    static std::shared_ptr<const Routine> empty_routine();

    /// The sum of the inputs' versions that the step was resolved for.
    uint64_t resolved_for = unresolved;
    /// Twins share theirs. Empty unless the step is bound to a kernel.
    std::shared_ptr<const Routine> routine = empty_routine();
    /// The input whose memory its first output can take over.
    std::optional<SlotId> donor;
    std::vector<Context> children;
  };

  /// A pinned tensor as a segment finds it, and its slot if the segment is the last to use it.
  using Resident = std::pair<Lifetime, SlotId>;

  struct SegmentState {
    bool needs_placing = true;
    /// The steps that have something to do in a run.
    std::vector<size_t> active;
    /// The invariant steps that are not among those, since their results are kept.
    std::vector<size_t> invariant;
    size_t kept_bytes = 0;
    /// What the arena held when the offsets were chosen.
    std::vector<Resident> residents;
    std::vector<std::pair<SlotId, size_t>> arena_offsets;
    /// Likewise, for large tensors that outlive the segment.
    std::vector<std::pair<SlotId, size_t>> pinned_offsets;
    /// Slots with memory of their own: those that escape, and small ones that outlive the segment.
    std::vector<SlotId> separate;
    size_t arena_bytes = 0;
    size_t peak_live_bytes = 0;
    size_t scratch_bytes = 0;
  };

  // Resolving: see resolve.cpp.
  void resolve(size_t segment);
  /// False if it has left the step unbound, since the memory limit is going to refuse the run.
  bool resolve_step(size_t index);
  /// Takes the sizes and the routine of the step's twin, if they serve.
  bool follow_twin(size_t index);
  bool is_past_binding(SlotId id) const;
  bool update_fact(SlotId id, Fact fact);
  void keep_early(SlotId id, Tensor tensor);

  // Placing: see placement.cpp.
  /// Notes what a step needs of the memory, and whether that calls for placing tensors anew.
  void claim_memory(size_t segment, size_t index);
  std::optional<SlotId> donor_for(const Step& step, size_t index) const;
  std::vector<Resident> residents_at(size_t segment) const;
  SegmentState placed(size_t segment, std::vector<Resident> residents, bool keeps) const;
  /// Keeps the results of invariant steps, unless that takes too much memory.
  void place(size_t segment, const std::vector<Resident>& residents);
  /// Gives each result of the segment an address, or throws a Shortage.
  void provide_memory(size_t segment);
  void require_memory(size_t segment) const;
  /// The caller's memory for an output that this slot owns, or else new memory.
  Tensor own_memory(SlotId id) const;

  // Executing: see context.cpp.
  std::vector<Tensor> run_segments();
  /// Takes a tensor whose size no rule gives. If that has changed, so may those of later segments.
  void accept(SlotId id, const Tensor& tensor, size_t next_segment);
  void execute(size_t segment);
  /// Runs the invariant steps that lead to a kept tensor which is missing.
  void execute_invariants(size_t segment);
  void execute_step(size_t segment, size_t index);
  /// Shows the observer a step's results, and the views that the segment takes of them.
  void show_results(size_t segment, size_t index) const;
  /// Refuses buffers that do not fit the outputs which the segment makes, before it runs.
  void require_fitting_buffers(size_t segment) const;
  void call(size_t index, Tensor* results);
  std::vector<Tensor> run_boundary(size_t index);
  void deliver(const Step& step, std::vector<Tensor> results, size_t next_segment);
  /// Keeps the tensor until its last use.
  void hold(SlotId id, Tensor tensor);
  std::vector<Tensor> take_outputs();
  void release(std::span<const SlotId> ids);
  void release_all();
  /// Rethrows the current exception as a RunFailure of the current step.
  [[noreturn]] void fail() const;

  const Fact& fact(SlotId id) const;
  const void* data(SlotId id) const { return slots_[plan_->slots[id].owner].data; }
  Shape shape(SlotId id) const { return numbers(fact(id).shape.value()); }
  size_t bytes(SlotId id) const { return element_count(shape(id)) * size_of(fact(id).type); }
  /// Valid while the slot is live.
  Tensor view(SlotId id) const { return Tensor::borrow(fact(id).type, shape(id), data(id)); }

  const Plan* plan_;
  Headroom* headroom_;
  std::shared_ptr<Workspace> workspace_;
  /// Of the run under way.
  const Supervisor* supervisor_ = nullptr;
  Profile* profile_ = nullptr;
  bool is_nested_ = false;
  std::span<const Buffered> buffers_;
  std::vector<SlotState> slots_;
  std::vector<StepState> steps_;
  std::vector<SegmentState> segments_;
  /// Segments from this one on may have sizes that are out of date.
  size_t first_stale_segment_ = 0;
  size_t current_step_ = 0;
  std::vector<SlotId> held_;
  std::vector<const void*> input_addresses_;
  std::vector<void*> output_addresses_;
};

}  // namespace onnxrun
