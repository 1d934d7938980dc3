// The part of Trial that finds what is still wrong with the edited model.
#include <algorithm>

#include "shape/search/trial.h"
#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

using enum Defect::Kind;

/// "`a` equals `b`", if that ties a dynamic size to a number. The number comes second.
std::optional<Requirement> as_evidence(const Dim& a, const Dim& b) {
  const Requirement equation = cancelled({Requirement::Kind::equal, a, b});
  return equation.a.is_closed() && ties_to_size(equation) ? std::optional(equation) : std::nullopt;
}

/// The number up to which it grows with the inputs, if there is one.
std::optional<int64_t> cap_of(const Dim& size) {
  const auto when_all_are = [&](int64_t large) {
    Sizes sizes;
    for (const Dim& symbol : size.symbols()) sizes[to_string(symbol)] = large;
    return evaluate(size, sizes);
  };
  if (size.is_number() || !size.is_closed()) return std::nullopt;
  const auto cap = when_all_are(1 << 24);
  return cap > 0 && cap == when_all_are(1 << 25) ? cap : std::nullopt;
}

/// What the traced run must have been like for an output to have its declared size.
std::optional<Requirement> as_evidence_of_trace(const Dim& declared, const Dim& found) {
  // min(time+2, 14) is time, and goes on to grow with it, only if time was 14.
  if (const auto cap = cap_of(found)) return as_evidence(declared, *cap);
  // batch*time//10 is batch for any batch only if time is 10.
  constexpr int64_t any_size = 5040;
  const Dim rest =
      found.substitute([&](const Dim& symbol) { return symbol == declared ? any_size : symbol; });
  return rest != found && !rest.is_number() ? as_evidence(rest, any_size)
                                            : as_evidence(found, declared);
}

/// Whether the two were equal in the traced run, but part as soon as one of its sizes doubles.
bool agree_by_chance(const Dim& a, const Dim& b, const Trace& trace) {
  return trace.at(a) == trace.at(b) && std::ranges::any_of(trace.sizes, [&](const auto& entry) {
           Trace larger = trace;
           larger.sizes[entry.first] *= 2;
           return larger.at(a) != larger.at(b);
         });
}

/// The size of an axis that a Gather or a Slice read whole in the traced run, and would not if it
/// grew. Such a node would go on running, and give the results of the first few rows to all.
std::optional<Dim> outgrown_axis(const Node& node, const Inference& facts, const Trace& trace) {
  if (node.input(0) == no_value || node.output(0) == no_value) return std::nullopt;
  const auto& data = facts[node.input(0)].shape;
  const auto& result = facts[node.output(0)].shape;
  if (!data || !result) return std::nullopt;
  const auto is_traced = [&](const Dim& size) { return trace.affects(size); };
  if (std::ranges::none_of(*data, is_traced)) return std::nullopt;
  if (node.is("Gather")) {
    if (trace.at(product(*data)) != trace.at(product(*result))) return std::nullopt;
    const Dim& size = (*data)[NodeView(node, facts.inputs_of(node)).axis()];
    const Dims followed = product(facts[node.input(1)].shape.value()).symbols();
    const auto is_ignored = [&](const Dim& symbol) {
      return is_traced(symbol) && std::ranges::count(followed, symbol) == 0;
    };
    return std::ranges::any_of(size.symbols(), is_ignored) ? std::optional(size) : std::nullopt;
  }
  for (size_t axis = 0; axis < data->size(); ++axis) {
    if (is_traced((*data)[axis]) && (*result)[axis].bounds().high == trace.at((*data)[axis]))
      return (*data)[axis];
  }
  return std::nullopt;
}

/// Nobody means to resize a batch, and one that shrinks to 1 is broadcast without a complaint.
std::optional<Requirement> resized_batch(const Node& node, const Inference& facts) {
  const Dims& result = facts[node.output(0)].shape.value();
  if (!node.is("Resize") || result.size() < 3 || !result[0].is_number()) return std::nullopt;
  return as_evidence(facts[node.input(0)].shape.value()[0], result[0]);
}

/// The nodes that run only if the inputs have certain sizes, and may well rely on those.
std::unordered_set<const Node*> guarded_nodes(const Model& model, const Inference& facts) {
  std::unordered_set<const Node*> guarded;
  const auto add_all = [&](const Graph& graph) {
    for (const Node& node : graph.nodes) guarded.insert(&node);
  };
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (!node.is("If") || node.input(0) == no_value) continue;
      const Fact& condition = facts[node.input(0)];
      if (!condition.values || condition.has_known_values()) continue;
      for (const Graph& branch : node.subgraphs) for_each_graph(branch, add_all);
    }
  });
  return guarded;
}

}  // namespace

void Trial::judge_nodes(const Subject& subject) {
  const auto add = [&](Defect::Kind kind, const Node& node,
                       std::optional<Requirement> evidence = {}) {
    const ValueId output =
        *std::ranges::find_if(node.outputs, [](ValueId id) { return id != no_value; });
    defects_.push_back({kind, subject.positions.at(&node), output, std::move(evidence)});
  };
  for (const auto& [node, complaint, reach] : facts_.findings()) {
    if (reach != Reach::never && subject.live.contains(node)) add(fault, *node);
  }
  const auto guarded = guarded_nodes(model_, facts_);
  for (const Node* node : selectors_) {
    if (guarded.contains(node)) continue;
    if (const auto size = outgrown_axis(facts_.as_judged(*node), facts_, hypothesis_.trace)) {
      const auto evidence = as_evidence(*size, hypothesis_.trace.at(*size));
      add(evidence ? frozen : doubt, *node, evidence);
    }
  }
  for (const Node* node : resizers_) {
    if (guarded.contains(node) || node->output(0) == no_value || !facts_[node->output(0)].shape)
      continue;
    judge_output_shape(facts_.as_judged(*node), subject.positions.at(node));
    if (const auto evidence = resized_batch(*node, facts_)) add(frozen, *node, evidence);
  }
  for (const auto& [node, requirement, reach] : facts_.conditions()) {
    const auto& [kind, a, b] = requirement;
    if (reach == Reach::never || !subject.live.contains(node) || guarded.contains(node) ||
        kind == Requirement::Kind::at_least) {
      continue;
    }
    const Trace& trace = hypothesis_.trace;
    if (const auto evidence = as_evidence(at_its_end(a, *node), at_its_end(b, *node))) {
      add(frozen, *node, evidence);
    } else if (trace.affects(a) || trace.affects(b)) {
      add(doubt, *node);
    }
  }
}

/// A pool that covered its map in the traced run was meant to cover any.
void Trial::judge_pool(const Node& pool, size_t position) {
  if (pool.output(0) == no_value || !facts_[pool.output(0)].shape) return;
  const Dims& map = facts_[pool.input(0)].shape.value();
  const auto site = std::ranges::find(sites_, &pool, &Site::node);
  const bool covers = site != sites_.end() && site->edits.back().kind == Edit::Kind::rewrite;
  // A later node or an output may demand one pixel. As one equation over three axes, that is too
  // hard to solve.
  const auto one_pixel = as_evidence(product(facts_[pool.output(0)].shape.value(), 2), 1);
  const auto demands_it = [&](const Defect& defect) {
    return one_pixel && defect.evidence == one_pixel;
  };
  const bool is_demanded =
      !hypothesis_.trace.affects(product(map, 2)) && std::erase_if(defects_, demands_it) > 0;
  if (!is_demanded && (!covers || site->edit().kind != Edit::Kind::none)) return;
  const auto& kernel = pool.attributes.required<Shape>("kernel_shape");
  for (size_t i = 0; i < kernel.size(); ++i) {
    const Dim& pooled = facts_[pool.output(0)].shape.value()[i + 2];
    if (const auto evidence = covers ? as_evidence(map[i + 2], kernel[i]) : as_evidence(pooled, 1))
      defects_.push_back({frozen, position, pool.output(0), evidence});
  }
}

/// A ConvTranspose crops or pads its result to that shape, whatever it gets.
void Trial::judge_output_shape(const Node& node, size_t position) try {
  if (!has_output_shape(node)) return;
  const std::vector<const Fact*> inputs = facts_.inputs_of(node);
  const NodeView view(node, inputs);
  // It can be mended only once all its axes are traced.
  const Defect::Kind kind =
      hypothesis_.trace.at(product(view.shape(0), 2)).is_number() ? frozen : doubt;
  for (size_t axis = 2; axis < view.rank(0); ++axis) {
    const Dim& size = view.size({0, axis});
    const auto traced = hypothesis_.trace.number(size);
    for (const int64_t number : traced ? Shape{*traced} : sizes_behind_output_shape(view, axis)) {
      if (const auto evidence = as_evidence(size, number))
        defects_.push_back({kind, position, node.output(0), evidence});
    }
  }
} catch (const Undetermined&) {
  return;  // Its weights have no fixed size.
}

Dim Trial::at_its_end(const Dim& size, const Node& reader) const {
  const auto has_constant_end = [&](const Node* shaper) {
    const Node& node = facts_.as_judged(*shaper);
    const auto ends = node.is("Slice") ? written_entries(node, facts_) : std::nullopt;
    return ends && are_numbers(*ends);
  };
  const auto cap = cap_of(size);
  for (const ValueId id : reader.inputs) {
    if (id == no_value || !facts_[id].shape || !cap) continue;
    const Dims& shape = *facts_[id].shape;
    const size_t axis = std::ranges::find(shape, size) - shape.begin();
    if (axis < shape.size() && std::ranges::any_of(history_.shapers({id, axis}), has_constant_end))
      return *cap;
  }
  return size;
}

void Trial::judge_outputs(const Subject& subject) {
  size_t position = subject.positions.size();
  for (const ValueId id : model_.graph.outputs) {
    const auto& declared = model_.values[id].declared.shape;
    const auto& actual = facts_[id].shape;
    if (!declared || !actual || declared->size() != actual->size()) continue;
    for (size_t axis = 0; axis < actual->size(); ++axis) {
      const auto& [size, name] = (*declared)[axis];
      const Dim& found = (*actual)[axis];
      ++position;
      const InputSymbol* symbol = inputs_.find(name);
      if (!found.is_closed()) continue;
      if (symbol != nullptr && symbol->declared_name == name && symbol->dim != found) {
        const Trace& trace = hypothesis_.trace;
        ++score_.broken_names;
        if (trace.affects(symbol->dim) && agree_by_chance(symbol->dim, found, trace)) {
          defects_.push_back(
              {frozen, position, id, as_evidence(symbol->dim, trace.at(symbol->dim))});
        } else {
          defects_.push_back({doubt, position, id, as_evidence_of_trace(symbol->dim, found)});
        }
      } else if (subject.trusts_fixed_outputs && size > 0 && hypothesis_.trace.at(found) != *size) {
        // A declared number that the trace explains was frozen with the rest, and tells nothing.
        // It is most often merely stale. But a pool that was global leaves no other sign.
        defects_.push_back(
            {doubt, position, id, large_pools_.empty() ? std::nullopt : as_evidence(found, *size)});
      }
    }
  }
}

}  // namespace onnxrun
