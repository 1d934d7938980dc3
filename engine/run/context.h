// One caller's share of a plan: sizes, bound kernels and memory.
#pragma once

#include <onnxrun/session.h>

#include <span>
#include <vector>

#include "engine/compile/plan.h"
#include "engine/run/arena.h"
#include "engine/run/supervisor.h"
#include "graph/core/memory.h"

namespace onnxrun {

/// The caller's memory for an output, under the caller's name for that. Null if there is none.
using Buffered = const Outputs::Entry*;

class Context {
 public:
  /// A plan with caches that grow needs `headroom`.
  explicit Context(const Plan& plan, Headroom* headroom = nullptr);

  /// `feeds` is in the order of the plan's inputs. A node's fault is thrown as a RunFailure. After
  /// that, or an Interruption, the context is as good as before. `buffers` is empty, or has an
  /// entry for each output. Kernels write straight into those that they can.
  std::vector<Tensor> run(std::span<const Tensor> feeds, const Supervisor& supervisor,
                          Profile* profile = nullptr, std::span<const Buffered> buffers = {});

 private:
  struct SlotState {
    Fact fact;
    /// Goes up when the fact changes.
    uint64_t version = 0;
    const void* data = nullptr;
    /// Holds the memory of a slot that is resolved, delivered or an output.
    Tensor tensor;
    /// What it takes of the arena, if it lies there.
    size_t room = 0;
    /// Holds the memory of a slot that outlives its segment.
    Buffer buffer;
  };

  struct StepState {
    /// The sum of the inputs' versions that the step was resolved for.
    uint64_t resolved_for = UINT64_MAX;
    Routine routine;
    /// The input whose memory its first output can take over.
    std::optional<SlotId> donor;
    std::vector<Context> children;
  };

  struct SegmentState {
    bool needs_placing = true;
    /// The steps that have something to do in a run.
    std::vector<size_t> active;
    std::vector<std::pair<SlotId, size_t>> arena_offsets;
    /// Slots with memory of their own: outputs, and those that outlive the segment.
    std::vector<SlotId> separate;
    size_t arena_bytes = 0;
    size_t peak_live_bytes = 0;
    size_t scratch_bytes = 0;
  };

  // Resolving: see resolve.cpp.
  void resolve(size_t segment);
  void resolve_step(size_t segment, size_t index);
  bool update_fact(SlotId id, Fact fact);
  void keep_early(SlotId id, Tensor tensor);
  /// Notes what a step needs of the memory, and whether that calls for placing tensors anew.
  void claim_memory(size_t segment, size_t index);
  void place(size_t segment);
  std::optional<SlotId> donor_for(const Step& step, size_t index) const;
  /// Throws an Interruption that names the largest tensors of the steps before `end`.
  void require_memory(size_t needed, size_t segment, size_t end) const;

  // Executing: see context.cpp.
  /// Takes a tensor whose size no rule gives. If that has changed, so may those of later segments.
  void accept(SlotId id, const Tensor& tensor, size_t next_segment);
  void execute(size_t segment, Profile* profile);
  void provide_memory(const SegmentState& state);
  /// Refuses buffers that do not fit the outputs which the segment makes, before it runs.
  void require_fitting_buffers(size_t segment) const;
  /// The caller's memory for an output that this slot owns, or else new memory.
  Tensor output_memory(SlotId id) const;
  /// Leaves no other part of the arena open to a kernel, as far as a sanitizer can see to that.
  void expose_only(const Step& step) const;
  void call(size_t index, Tensor* results);
  std::vector<Tensor> run_boundary(size_t index);
  void deliver(const Step& step, const std::vector<Tensor>& results, size_t next_segment);
  /// Keeps the tensor until the end of the run.
  void hold(SlotId id, Tensor tensor);
  std::vector<Tensor> take_outputs();
  void release_tensors();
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
  /// Of the run under way.
  const Supervisor* supervisor_ = nullptr;
  std::span<const Buffered> buffers_;
  std::vector<SlotState> slots_;
  std::vector<StepState> steps_;
  std::vector<SegmentState> segments_;
  /// Segments from this one on may have sizes that are out of date.
  size_t first_stale_segment_ = 0;
  size_t current_step_ = 0;
  /// No tensor in it outlives a segment, so it can grow between two without moving any.
  Buffer arena_;
  Buffer scratch_;
  std::vector<SlotId> held_;
  std::vector<const void*> input_addresses_;
  std::vector<void*> output_addresses_;
};

}  // namespace onnxrun
