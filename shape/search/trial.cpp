#include "shape/search/trial.h"

#include <algorithm>
#include <set>

namespace onnxrun {
namespace {

using enum Defect::Kind;

void number_nodes(const Graph& graph, std::unordered_map<const Node*, size_t>& positions) {
  for (const Node& node : graph.nodes) {
    for (const Graph& subgraph : node.subgraphs) number_nodes(subgraph, positions);
    positions.emplace(&node, positions.size());
  }
}

std::map<std::string, Bounds> bounds_of(const std::map<std::string, Pin>& pinned) {
  std::map<std::string, Bounds> bounds;
  for (const auto& [name, pin] : pinned) bounds[name] = {pin.size, pin.size};
  return bounds;
}

}  // namespace

Problem pin_problem(const Pin& pin, const Model& model) {
  const Node* node = pin.obstacle;
  return {.message = format("{} works only while {}, and no constant could be found that frees it",
                            node != nullptr ? describe(*node, model) : "an output's declaration",
                            pin.demand),
          .node = node != nullptr ? node->name : ""};
}

Subject::Subject(const Model& of) : model(of), live(live_nodes(of.graph)) {
  number_nodes(of.graph, positions);
}

Trial::Trial(const Subject& subject, Hypothesis hypothesis, Choices choices)
    : model_(subject.model),
      hypothesis_(std::move(hypothesis)),
      choices_(std::move(choices)),
      inputs_(intended_inputs(model_, bounds_of(hypothesis_.pinned))),
      facts_(model_, inputs_),
      history_(model_, facts_),
      next_value_(static_cast<ValueId>(model_.values.size())) {
  for (const ValueId input : model_.graph.inputs) note_traced_sizes(input);
  facts_.run([&](const Node& node, Reach reach) {
    return subject.live.contains(&node) ? choose(node, reach) : std::nullopt;
  });
  std::ranges::sort(sites_, {}, [&](const Site& site) { return subject.positions.at(site.node); });
  judge_nodes(subject);
  judge_outputs(subject);
  for (const Node* pool : large_pools_) judge_pool(*pool, subject.positions.at(pool));
  std::ranges::stable_sort(defects_, {}, &Defect::position);
  add_up();
}

std::optional<Node> Trial::choose(const Node& node, Reach reach) {
  if (reach == Reach::never) return std::nullopt;
  note_traced_sizes(node.input(0));
  // A crop or a Resize may follow a tensor that nothing has read yet.
  note_traced_sizes(std::exchange(latest_result_, node.output(0)), 1);
  if (node.is("Gather") || node.is("Slice")) selectors_.insert(&node);
  if (node.is("Resize") || has_output_shape(node)) resizers_.insert(&node);
  if (has_large_kernel(node) && reach == Reach::always) large_pools_.push_back(&node);
  if (node.is_inlined) return std::nullopt;
  // A Loop's body comes by more than once.
  if (reach != Reach::always)
    std::erase_if(sites_, [&](const Site& site) { return site.node == &node; });
  std::vector<Edit> edits =
      possible_edits(node, {facts_, history_, hypothesis_.trace, traced_sizes_});
  if (edits.empty()) return std::nullopt;
  const auto choice = choices_.find(&node);
  const size_t chosen =
      choice != choices_.end() && choice->second < edits.size() ? choice->second : 0;
  const Edit& edit = sites_.emplace_back(&node, std::move(edits), chosen).edit();
  if (edit.kind == Edit::Kind::none) return std::nullopt;

  if (edit.kind == Edit::Kind::rewrite) return edit.rewritten;

  Node edited = node;
  if (!edit.starts.empty()) facts_.set(edited.inputs[1] = next_value_++, size_list(edit.starts));
  if (edit.kind == Edit::Kind::perm) {
    edited.attributes.set("perm", numbers(edit.entries));
  } else {
    const DType type = facts_[node.inputs[edit.input]].type;
    facts_.set(edited.inputs[edit.input] = next_value_++,
               edit.replaces_constant() ? Fact{type, edit.entries} : size_list(edit.entries));
  }
  if (!edit.collapsed.empty() && !edit.replaces_constant()) {
    Fact data{facts_[node.input(0)].type, facts_[node.input(0)].shape};
    for (const size_t axis : edit.collapsed) data.shape.value()[axis] = 1;
    facts_.set(edited.inputs[0] = next_value_++, data);
  }
  return edited;
}

void Trial::note_traced_sizes(ValueId id, size_t most_symbols) {
  if (id == no_value || !facts_[id].shape) return;
  for (const Dim& size : *facts_[id].shape) {
    if (size.is_closed() && hypothesis_.trace.affects(size) &&
        std::ranges::count(traced_sizes_, size) == 0 && size.symbols().size() <= most_symbols) {
      traced_sizes_.push_back(size);
    }
  }
}

void Trial::add_up() {
  std::set<std::string> frozen_names;
  for (const Defect& defect : defects_) {
    score_.faults += defect.kind == fault ? 1 : 0;
    score_.doubts += defect.kind == doubt ? 1 : 0;
    if (defect.kind != frozen) continue;
    for (const Dim& symbol : defect.evidence.value().a.symbols())
      frozen_names.insert(to_string(symbol));
  }
  score_.frozen_symbols = frozen_names.size() + hypothesis_.pinned.size();
  for (ValueId id = 0; id < std::ssize(model_.values); ++id) {
    const auto& shape = facts_[id].shape;
    score_.unknowns += shape && std::ranges::all_of(*shape, &Dim::is_closed) ? 0 : 1;
  }
  for (const Site& site : sites_) score_.cost += site.edit().cost;
}

std::vector<const Site*> Trial::changes() const {
  std::vector<const Site*> changed;
  for (const Site& site : sites_) {
    if (site.edit().kind != Edit::Kind::none) changed.push_back(&site);
  }
  return changed;
}

std::string Trial::describe_written(const Site& site) const {
  const Node& node = *site.node;
  if (node.is("Transpose")) return format("perm {}", written_entries(node, facts_).value());
  const Edit& edit = site.edit();
  if (edit.kind == Edit::Kind::rewrite) return edit.written;
  if (!edit.starts.empty()) {
    return format("crop {} to {}", values_to_string(facts_[node.input(1)]),
                  written_entries(node, facts_).value());
  }
  // An Expand may keep its list, and lose the repeats in its data.
  const bool changes_data = !edit.replaces_constant() && !edit.collapsed.empty() &&
                            edit.entries == written_entries(node, facts_);
  const size_t input = changes_data ? 0 : edit.input;
  if (edit.replaces_constant() || changes_data) {
    return format("{}{} of shape {}", edit.kind == Edit::Kind::range ? "range " : "",
                  quote(model_.name(node.inputs[input])), facts_[node.inputs[input]].shape.value());
  }
  return format("{} {}", node.schema->input(input).name, written_entries(node, facts_).value());
}

std::string Trial::describe_change(const Site& site) const {
  return format("{} becomes {}", describe_written(site), site.edit().describe());
}

std::string Trial::summary() const {
  std::string text;
  for (const Site* site : changes())
    text += format("{}{}", site->node->origin, site->edit().describe());
  return text;
}

}  // namespace onnxrun
