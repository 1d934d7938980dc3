#include "engine/compile/plan.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "engine/compile/invariants.h"
#include "engine/compile/layouts.h"
#include "engine/compile/twins.h"
#include "engine/compile/weights.h"
#include "graph/core/types.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using Kind = Step::Kind;
using Origin = Slot::Origin;

std::vector<Fact> outputs_of(const Node& node, const Inference& facts) {
  std::vector<Fact> outputs;
  for (const ValueId id : node.outputs) outputs.push_back(id == no_value ? Fact{} : facts[id]);
  return outputs;
}

const Kernel* kernel_for(const Node& node, const Inference& facts) {
  return choose_kernel(node, facts.inputs_of(node), outputs_of(node, facts));
}

bool sizes_depend_on_data(const Node& node, const Kernel* kernel) {
  return !node.subgraphs.empty() || (kernel != nullptr && kernel->allocates);
}

bool is_small(const Fact& fact) {
  if (!fact.has_known_shape() || is_floating(fact.type) || holds_objects(fact.type)) return false;
  double count = 1;  // Declared sizes may be anything, and a double cannot overflow.
  for (const Dim& size : *fact.shape) count *= static_cast<double>(size.number());
  return count <= max_tracked_values;
}

/// What each value is wanted for, found by walking back from the outputs.
struct Demand {
  std::unordered_set<ValueId> data;
  /// Rules read the values of these.
  std::unordered_set<ValueId> deciding;
  /// These are `deciding`, or lead to one that is.
  std::unordered_set<ValueId> sizing;

  Demand(const Graph& graph, const Inference& facts)
      : data(graph.outputs.begin(), graph.outputs.end()) {
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->has(Trait::reads_shape_only)) continue;
      const bool is_boundary = sizes_depend_on_data(*node, kernel_for(*node, facts));
      const bool runs = is_boundary || has_output_in(*node, data);
      const bool leads_to_size = !is_boundary && has_output_in(*node, sizing);
      for (const ValueId input : reads(*node)) {
        if (runs) data.insert(input);
        if (leads_to_size) sizing.insert(input);
      }
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (node->inputs[i] == no_value || !node->schema->input(i).decides_sizes) continue;
        for (auto* set : {&data, &deciding, &sizing}) set->insert(node->inputs[i]);
      }
    }
  }

  static bool has_output_in(const Node& node, const std::unordered_set<ValueId>& set) {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return set.contains(id); });
  }
};

/// What the planners of a graph and of its subgraphs share.
struct Planning {
  const Model& model;
  const Inference& facts;
  bool optimize;
  const KernelOptions& options;
  WeightStore& weights;
  std::span<const Cache> caches;
};

class Planner {
 public:
  Planner(const Planning& planning, const Graph& graph)
      : planning_(planning),
        model_(planning.model),
        facts_(planning.facts),
        graph_(graph),
        demand_(graph, facts_) {}

  /// `results` are the values that the graph's outputs become.
  Plan build(const std::vector<ValueId>& captured, const std::vector<ValueId>& results) && {
    for (const auto* inputs : {&graph_.inputs, &captured}) {
      for (const ValueId id : *inputs) {
        const SlotId slot = add_slot(id, Origin::feed);
        plan_.slots[slot].layout = outer_layout(id);
        plan_.slots[slot].is_early =
            demand_.sizing.contains(id) && (is_small(facts_[id]) || demand_.deciding.contains(id));
        plan_.inputs.push_back(current_[id] = slot);
      }
    }
    for (const Node& node : graph_.nodes) add_node(node);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Layout layout = i < results.size() ? outer_layout(results[i]) : Layout{};
      const SlotId slot = plan_.outputs.emplace_back(slot_in(graph_.outputs[i], layout));
      read(slot);
      plan_.slots[plan_.slots[slot].owner].is_output = true;
    }
    cut_into_segments();
    note_last_uses();
    if (planning_.optimize) find_twins(plan_);
    return std::move(plan_);
  }

 private:
  const Cache* cache_of(ValueId id) const {
    const auto found = std::ranges::find_if(planning_.caches, [&](const Cache& cache) {
      return cache.past == id || std::ranges::count(cache.presents, id) > 0;
    });
    return found != planning_.caches.end() ? &*found : nullptr;
  }

  /// The layout in which a value enters or leaves a graph.
  Layout outer_layout(ValueId id) const {
    const Cache* cache = cache_of(id);
    return cache != nullptr ? canonical(cache->layout) : Layout{};
  }

  void add_node(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != no_value && node.schema->input(i).decides_sizes)
        make_early(node.inputs[i]);
    }
    const Kernel* kernel = kernel_for(node, facts_);
    Step step{
        .kind = kind_of(node, kernel), .node = node, .dispatch = {kernel, {}, planning_.options}};
    LayoutChoice layouts = layouts_for(step);
    if (step.kind == Kind::compute && layouts.is_view) step.kind = Kind::view;
    Prepared& implementation = step.dispatch.implementation;
    if (step.kind == Kind::compute || step.kind == Kind::allocate)
      implementation = planning_.weights.prepare(step, model_, facts_);
    if (implementation && implementation->gives_row_major()) layouts = row_major_layouts(node, {});
    if (implementation && implementation->takes_any_layout()) layouts.inputs[0].reset();

    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id == no_value) {
        step.inputs.push_back(no_slot);
      } else {
        step.inputs.push_back(layouts.inputs[i] ? slot_in(id, *layouts.inputs[i]) : slot_of(id));
      }
    }
    if (!node.subgraphs.empty()) plan_subgraphs(step);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (cache_of(node.outputs[i]) != nullptr) layouts.outputs[i] = outer_layout(node.outputs[i]);
    }
    for (const SlotId slot : add_step(std::move(step), layouts.outputs)) {
      const ValueId id = plan_.slots[slot].value;
      if (id != no_value) current_[id] = slot;
      if (const Cache* cache = cache_of(id)) plan_.slots[slot].extends = slot_of(cache->past);
    }
  }

  Kind kind_of(const Node& node, const Kernel* kernel) {
    if (!node.subgraphs.empty()) return Kind::control;
    if (sizes_depend_on_data(node, kernel)) return Kind::allocate;
    if (!Demand::has_output_in(node, demand_.data)) return Kind::check;
    if (node.has(Trait::reads_shape_only)) return Kind::evaluate;
    if (node.has(Trait::random)) return Kind::compute;
    const bool inputs_are_early = std::ranges::all_of(
        reads(node), [&](ValueId id) { return plan_.slots[slot_of(id)].is_early; });
    const bool is_shape_arithmetic = Demand::has_output_in(node, demand_.sizing) ||
                                     std::ranges::all_of(node.outputs, [&](ValueId id) {
                                       return id != no_value && facts_[id].values;
                                     });
    if (inputs_are_early && is_shape_arithmetic) return Kind::evaluate;
    // Without a kernel it is control flow that lacks its graphs, which its rule will say.
    return kernel != nullptr ? Kind::compute : Kind::check;
  }

  LayoutChoice layouts_for(const Step& step) {
    const Node& node = step.node;
    if (step.kind == Kind::check || node.has(Trait::reads_shape_only)) {
      return {std::vector<std::optional<Layout>>(node.inputs.size()),
              std::vector<Layout>(node.outputs.size())};
    }
    if (step.kind != Kind::compute) return row_major_layouts(node, {});
    if (!planning_.optimize) return row_major_layouts(node, *step.dispatch.kernel);
    std::vector<Layout> current;
    for (const ValueId id : node.inputs)
      current.push_back(id == no_value ? Layout{} : plan_.slots[slot_of(id)].layout);
    return choose_layouts(NodeView(node, facts_.inputs_of(node)), *step.dispatch.kernel, current,
                          outputs_of(node, facts_));
  }

  void plan_subgraphs(Step& step) {
    std::vector<ValueId> captured;
    for (const Graph& subgraph : step.node.subgraphs) {
      for (const ValueId id : captures(subgraph)) {
        if (model_.constant(id) == nullptr && std::ranges::count(captured, id) == 0)
          captured.push_back(id);
      }
    }
    for (const ValueId id : captured) step.inputs.push_back(slot_in(id, outer_layout(id)));
    for (const Graph& subgraph : step.node.subgraphs) {
      step.subplans.push_back(Planner(planning_, subgraph).build(captured, step.node.outputs));
    }
  }

  /// Adds slots for the step's outputs, and returns them.
  std::vector<SlotId> add_step(Step step, const std::vector<Layout>& layouts) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const bool skips_data =
          step.kind == Kind::check || step.node.has(Trait::reads_shape_only) ||
          (step.dispatch.implementation && step.dispatch.implementation->holds(i));
      if (step.inputs[i] != no_slot && !skips_data) read(step.inputs[i]);
    }
    Origin origin = step.ends_segment() ? Origin::delivered : Origin::computed;
    if (step.kind == Kind::evaluate) origin = Origin::resolved;
    for (size_t i = 0; i < layouts.size(); ++i) {
      Slot& slot = plan_.slots[step.outputs.emplace_back(add_slot(step.node.outputs[i], origin))];
      slot.layout = layouts[i];
      slot.is_early = step.kind == Kind::evaluate || step.kind == Kind::observe;
      if (step.kind == Kind::view) slot.owner = plan_.slots[step.inputs[0]].owner;
    }
    return plan_.steps.emplace_back(std::move(step)).outputs;
  }

  /// A step that the model does not have, from one slot of a value to another.
  SlotId add_transfer(Kind kind, SlotId from, const Layout& layout) {
    const ValueId id = plan_.slots[from].value;
    Node node = Node::of("onnxrun.Reorder");
    node.name = model_.name(id);
    node.inputs = node.outputs = {id};
    return add_step({kind, node, {find_kernel(node), {}, planning_.options}, {from}}, {layout})[0];
  }

  SlotId add_slot(ValueId id, Origin origin) {
    const auto index = static_cast<SlotId>(plan_.slots.size());
    plan_.slots.push_back({.value = id,
                           .name = id == no_value ? "" : model_.name(id),
                           .origin = origin,
                           .fact = id == no_value ? Fact{} : facts_[id],
                           .decides_sizes = demand_.deciding.contains(id),
                           .owner = index,
                           .first_step = plan_.steps.size(),
                           .last_step = plan_.steps.size()});
    return index;
  }

  SlotId slot_of(ValueId id) {
    if (const auto found = current_.find(id); found != current_.end()) return found->second;
    const SlotId index = current_[id] = add_slot(id, Origin::constant);
    Slot& slot = plan_.slots[index];
    slot.is_early = true;
    if (slot.decides_sizes) slot.fact = Fact::with_values(*model_.constant(id));
    return index;
  }

  SlotId slot_in(ValueId id, const Layout& layout) {
    const SlotId have = slot_of(id);
    if (same_order(facts_[id], plan_.slots[have].layout, layout)) return have;
    const auto [entry, is_new] = reordered_.try_emplace({id, layout});
    if (is_new) entry->second = add_transfer(Kind::compute, have, layout);
    return entry->second;
  }

  void make_early(ValueId id) {
    if (!plan_.slots[slot_of(id)].is_early)
      current_[id] = add_transfer(Kind::observe, slot_in(id, {}), {});
  }

  /// Keeps the slot's memory alive for the step that comes next.
  void read(SlotId id) {
    Slot& owner = plan_.slots[plan_.slots[id].owner];
    owner.last_step = plan_.steps.size();
    if (owner.origin == Origin::constant) owner.constant = *model_.constant(owner.value);
  }

  void cut_into_segments() {
    size_t begin = 0;
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      if (!plan_.steps[i].ends_segment() && i + 1 < plan_.steps.size()) continue;
      plan_.segments.push_back({std::exchange(begin, i + 1), i + 1});
    }
  }

  void note_last_uses() {
    for (SlotId id = 0; id < std::ssize(plan_.slots); ++id) {
      Slot& slot = plan_.slots[id];
      if (slot.owner != id || slot.is_early || slot.is_output) continue;
      // Memory is released as steps execute, so a last use by a view counts as one by the next step
      // that does.
      while (slot.last_step < plan_.steps.size() && !plan_.steps[slot.last_step].executes())
        ++slot.last_step;
      if (slot.last_step < plan_.steps.size()) plan_.steps[slot.last_step].last_uses.push_back(id);
    }
  }

  const Planning& planning_;
  const Model& model_;
  const Inference& facts_;
  const Graph& graph_;
  Demand demand_;
  Plan plan_;
  std::unordered_map<ValueId, SlotId> current_;
  std::map<std::pair<ValueId, Layout>, SlotId> reordered_;
};

/// Which of a step's results an output of its subgraph becomes, if it may stay in the arena until
/// then. What a loop collects may not, and nor may what it carries at changing sizes: each would
/// leave a hole that the next does not fit.
std::optional<size_t> result_of(const Step& step, const Plan& subplan, size_t output) {
  const Node& node = step.node;
  if (node.is("If")) return output;
  // A Loop's body also takes the iteration and the condition, and gives the condition first.
  const size_t first = node.is("Loop") ? 1 : 0;
  size_t carried = node.is("Loop") ? std::max<size_t>(node.inputs.size(), 2) - 2 : 0;
  try {
    if (node.is("Scan") && !scanning(node).is_batched) carried = scanning(node).states;
  } catch (const Fault&) {
    return std::nullopt;  // Its rule will report that, if a run gets there.
  }
  if (output < first || output - first >= carried || output + first >= subplan.inputs.size())
    return std::nullopt;
  const auto& before = subplan.slots[subplan.inputs[output + first]].fact.shape;
  const bool keeps_size = before && before == subplan.slots[subplan.outputs[output]].fact.shape;
  return keeps_size ? std::optional(output - first) : std::nullopt;
}

/// Sets `Slot::escapes` in the plan, for the outputs that `escapes` picks, and then in its
/// subplans.
void mark_escapes(Plan& plan, const std::function<bool(size_t output)>& escapes) {
  for (size_t i = 0; i < plan.outputs.size(); ++i)
    plan.slots[plan.slots[plan.outputs[i]].owner].escapes |= escapes(i);
  for (Step& step : plan.steps) {
    for (Plan& subplan : step.subplans) {
      mark_escapes(subplan, [&](size_t output) {
        const size_t result = result_of(step, subplan, output).value_or(SIZE_MAX);
        return result >= step.outputs.size() || plan.slots[step.outputs[result]].escapes;
      });
    }
  }
}

}  // namespace

Plans make_plans(Model model, bool optimize, const KernelOptions& options) {
  WeightStore weights;
  Plans plans;
  {
    Inference facts(model, any_inputs(model).facts);
    facts.run();
    const auto plan = [&] {
      const Planning planning{model, facts, optimize, options, weights, plans.caches};
      Plan made = Planner(planning, model.graph).build({}, model.graph.outputs);
      mark_escapes(made, [](size_t) { return true; });
      if (optimize) mark_invariants(made);
      return made;
    };
    plans.plain = plan();
    plans.caches = find_caches(model, facts);
    if (optimize && !plans.caches.empty()) plans.growing = plan();
  }
  model = {};
  weights.take_all(plans);
  return plans;
}

}  // namespace onnxrun
