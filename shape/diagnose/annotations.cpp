#include "shape/diagnose/annotations.h"

#include <algorithm>
#include <map>

#include "graph/core/types.h"

namespace onnxrun {
namespace {

using enum Discrepancy::Kind;

/// A fact in a declaration's terms, without its shape.
Declaration type_in(const Fact& fact) {
  if (!holds_tensors(fact.type)) return {fact.type};
  const bool is_known = fact.item && (fact.type == DType::sequence || fact.item->shape);
  if (!is_known) return {};
  return {.type = fact.item->type, .is_sequence = fact.is_sequence(), .key_type = fact.key_type};
}

Declaration type_in(Declaration declared) {
  declared.shape.reset();
  return declared;
}

/// The shapes that are declared for sequences and maps are not judged.
bool is_container(const Declaration& declared, const Fact& fact) {
  return !declared.is_plain() || holds_tensors(fact.type);
}

class Judge {
 public:
  explicit Judge(const Analysis& analysis) : analysis_(analysis) {}

  std::optional<Discrepancy> judge(ValueId id) const {
    const Declaration& declared = analysis_.model().values[id].declared;
    const Fact& fact = analysis_.facts()[id];
    const Declaration actual = type_in(fact);
    if (declared.type != DType::undefined && actual.type != DType::undefined &&
        type_in(declared) != actual)
      return {{type, id}};
    if (!declared.shape || is_container(declared, fact)) return {};
    if (fact.shape && fact.shape->size() != declared.shape->size()) return {{rank, id}};
    for (size_t axis = 0; axis < declared.shape->size(); ++axis) {
      const auto kind =
          judge((*declared.shape)[axis], fact.shape ? (*fact.shape)[axis] : Dim::unknown());
      if (kind) return {{*kind, id, axis}};
    }
    return {};
  }

  std::optional<Discrepancy::Kind> judge(const DeclaredDim& declared, const Dim& actual) const {
    if (declared.size) {
      if (actual == *declared.size) return {};
      if (!declared.is_fixed()) return placeholder;
      if (actual.is_number()) return size;
      return analysis_.can_differ(*declared.size, actual) ? std::optional(stale) : std::nullopt;
    }
    const InputSymbol* symbol = analysis_.inputs().find(declared.name);
    const bool is_wrong = symbol != nullptr && symbol->declared_name == declared.name &&
                          analysis_.can_differ(symbol->dim, actual);
    return is_wrong ? std::optional(size) : std::nullopt;
  }

 private:
  const Analysis& analysis_;
};

DeclaredDim declared_form(const Dim& dim, const InputFacts& inputs) {
  if (dim.is_number()) return {dim.number()};
  if (!dim.is_closed()) return {};
  const InputSymbol* symbol = dim.is_symbol() ? inputs.find(to_string(dim)) : nullptr;
  return {
      {},
      symbol != nullptr && !symbol->declared_name.empty() ? symbol->declared_name : to_string(dim)};
}

bool names_dynamic_axis(const DeclaredDim& dim, const Analysis& analysis) {
  const InputSymbol* symbol = analysis.inputs().find(dim.name);
  return symbol != nullptr && !symbol->dim.is_number();
}

/// The tensors that callers and enclosing nodes see.
std::vector<bool> interface_of(const Model& model) {
  std::vector<bool> is_seen(model.values.size());
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const ValueId id : graph.inputs) is_seen[id] = true;
    for (const ValueId id : graph.outputs) is_seen[id] = true;
  });
  return is_seen;
}

/// The tensors whose annotations bind the caller, or that inference describes in its own way.
std::vector<bool> exempt_values(const Analysis& analysis) {
  const Model& model = analysis.model();
  std::vector<bool> is_exempt;
  for (ValueId id = 0; const Value& value : model.values) {
    const Fact& fact = analysis.facts()[id++];
    is_exempt.push_back(value.is_hidden || value.declared.is_optional || fact.is_optional);
  }
  for (const ValueId id : model.optional_inputs) is_exempt[id] = true;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (!node.is("Loop") || node.subgraphs.empty()) continue;
      // Runtimes take the counter and the condition as scalars or as lists of one.
      const Graph& body = node.subgraphs[0];
      for (size_t i = 0; i < std::min<size_t>(body.inputs.size(), 2); ++i)
        is_exempt[body.inputs[i]] = true;
      if (!body.outputs.empty()) is_exempt[body.outputs[0]] = true;
    }
  });
  return is_exempt;
}

/// Equal for annotations that repeat one mistake.
std::string mistake_of(const Discrepancy& discrepancy, const Analysis& analysis) {
  const auto [kind, id, axis] = discrepancy;
  const Declaration& declared = analysis.model().values[id].declared;
  const Fact& fact = analysis.facts()[id];
  if (kind == type) return format("{} {}", type_in(declared), type_in(fact));
  if (kind == rank) return format("{} {}", declared, fact);
  const DeclaredDim& dim = declared.shape.value()[axis];
  if (kind == placeholder) return std::to_string(dim.size.value());
  const Dim& actual = fact.shape.value()[axis];
  return kind == stale ? to_string(actual.symbols())
                       : format("{} {} {}", dim.size.value_or(0), dim.name, actual);
}

}  // namespace

std::vector<std::vector<Discrepancy>> find_discrepancies(const Analysis& analysis) {
  const Judge judge(analysis);
  const std::vector<bool> is_exempt = exempt_values(analysis);
  std::vector<std::vector<Discrepancy>> groups;
  std::map<std::string, size_t> group_of;
  for (ValueId id = 0; id < std::ssize(is_exempt); ++id) {
    const auto discrepancy = is_exempt[id] ? std::nullopt : judge.judge(id);
    if (!discrepancy) continue;
    const auto [entry, is_new] =
        group_of.try_emplace(mistake_of(*discrepancy, analysis), groups.size());
    (is_new ? groups.emplace_back() : groups[entry->second]).push_back(*discrepancy);
  }
  return groups;
}

std::string in_words(const Discrepancy& discrepancy, const Analysis& analysis) {
  const auto [kind, id, axis] = discrepancy;
  const Declaration& declared = analysis.model().values[id].declared;
  const Fact& fact = analysis.facts()[id];
  if (kind == type) return format("its type is {}, not {}", type_in(fact), type_in(declared));
  if (kind == rank)
    return format("its rank is {}, not {}", fact.shape.value().size(),
                  declared.shape.value().size());
  const auto& [number, name] = declared.shape.value()[axis];
  if (kind == placeholder)
    return format("{} stands for an unknown size on axis {}, but other tools take it for a number",
                  number.value(), axis);
  const Dim& actual = fact.shape.value()[axis];
  if (kind == stale)
    return format("axis {} is {}, which is not always {}", axis, actual, number.value());
  return format("axis {} is {}, not {}", axis, actual,
                number ? std::to_string(*number) : escape(name));
}

std::vector<std::pair<ValueId, Declaration>> better_annotations(const Analysis& analysis) {
  const Model& model = analysis.model();
  const Judge judge(analysis);
  const std::vector<bool> is_exempt = exempt_values(analysis);
  const std::vector<bool> is_interface = interface_of(model);
  std::vector<std::pair<ValueId, Declaration>> better;
  for (ValueId id = 0; id < std::ssize(model.values); ++id) {
    const Declaration& old = model.values[id].declared;
    const Fact& fact = analysis.facts()[id];
    Declaration declared{fact.type != DType::undefined ? fact.type : old.type, old.shape};
    if (is_exempt[id] || declared.type == DType::undefined) continue;
    if (is_container(old, fact) && !judge.judge(id)) continue;
    if (holds_tensors(fact.type)) {
      better.emplace_back(id, type_in(fact));
      continue;
    }
    if (!old.is_plain()) declared.shape.reset();
    if (fact.shape && (!declared.shape || declared.shape->size() != fact.shape->size()))
      declared.shape.emplace(fact.shape->size());
    for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis) {
      DeclaredDim& dim = (*declared.shape)[axis];
      const Dim actual = fact.shape ? (*fact.shape)[axis] : Dim::unknown();
      // Callers know an interface's axes by their names, so those stay.
      const bool keeps_name = is_interface[id] && !dim.name.empty() &&
                              (!actual.is_number() || names_dynamic_axis(dim, analysis));
      const bool is_own_symbol =
          actual.is_symbol() && std::ranges::count(model.graph.inputs, id) > 0;
      if (judge.judge(dim, actual) || (actual.is_closed() && !keeps_name && !is_own_symbol)) {
        dim = declared_form(actual, analysis.inputs());
      }
    }
    if (declared != old) better.emplace_back(id, declared);
  }
  return better;
}

}  // namespace onnxrun
