// All that can be decided about a graph before any size is known. Callers share it, unchanged.
#pragma once

#include <onnxrun/session.h>

#include <memory>
#include <vector>

#include "engine/compile/caches.h"
#include "kernels/dispatch/bind.h"
#include "shape/infer/inference.h"
#include "shape/rules/rule.h"

namespace onnxrun {

/// An index into `Plan::slots`. A value has a slot for each layout that it is needed in.
using SlotId = int32_t;
inline constexpr SlotId no_slot = -1;

struct Slot {
  enum class Origin {
    constant,
    feed,
    resolved,   ///< Computed while sizes are resolved, and kept until they change.
    computed,   ///< Written by a kernel into memory that the context provides.
    delivered,  ///< Allocated by the step that makes it.
  };

  ValueId value = no_value;
  std::string name;
  Origin origin = Origin::computed;
  Layout layout;
  /// What holds in every run. For a constant, that is everything.
  Fact fact;
  /// Empty if no step reads its data, as for weights that a kernel has packed.
  Tensor constant;
  /// Its values are known when sizes are resolved, so a change in them is a change of size.
  bool is_early = false;
  /// A rule reads its values, so they are kept however many there are.
  bool decides_sizes = false;

  /// The slot that owns the memory: itself, unless it is a view. The rest is set for owners only.
  SlotId owner = no_slot;
  size_t first_step = 0;
  size_t last_step = 0;
  bool is_output = false;
  /// An output that needs memory of its own, since the caller gets it or a loop collects it.
  bool escapes = false;
  /// For the `present` of a KV cache: its `past`, in whose memory it may grow.
  SlotId extends = no_slot;
  /// An invariant step makes it, and a step that is not invariant reads it.
  bool is_worth_keeping = false;
};

struct Plan;

struct Step {
  enum class Kind {
    check,     ///< Only its rule runs: nothing needs its data.
    evaluate,  ///< Shape arithmetic, done while resolving.
    view,      ///< Its output is the memory of its input.
    compute,
    // The rest end a segment, since later sizes depend on what they find.
    allocate,  ///< A kernel whose output sizes depend on data.
    observe,   ///< Makes a computed tensor's values known to the rules.
    control,   ///< It runs subgraphs.
  };

  Kind kind = Kind::compute;
  Node node;
  Dispatch dispatch;
  /// Those of the node, and then whatever its subgraphs capture.
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  /// Each takes its graph's inputs, and then all of the step's captures.
  std::vector<Plan> subplans;
  /// The slots whose memory nothing needs after this step.
  std::vector<SlotId> last_uses;
  /// A view or a computation whose results depend on constants and sizes, but on no feed's data.
  bool is_invariant = false;
  /// An earlier step of its segment, which binds as it does if their inputs have the same facts.
  std::optional<size_t> twin;

  bool executes() const { return kind >= Kind::compute; }
  bool ends_segment() const { return kind >= Kind::allocate; }
};

/// Steps whose sizes can all be resolved before the first of them runs.
struct Segment {
  size_t begin;
  size_t end;
};

struct Plan {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<Segment> segments;
  /// Row-major, except for caches that grow.
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
};

/// The two share their weights.
struct Plans {
  Plan plain;
  std::vector<Cache> caches;
  /// It takes and gives the caches in their own layouts. Empty without caches or rewrites.
  Plan growing;
};

/// Uses up the model, so that each weight is released as soon as the plans have their own form of
/// it.
Plans make_plans(Model model, bool optimize, const KernelOptions& options);

}  // namespace onnxrun
