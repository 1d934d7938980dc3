#include "shape/input_facts.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "graph/text.h"

namespace onnxrun {
namespace {

/// A name that Python accepts in an expression.
std::string identifier(std::string name) {
  constexpr auto reserved = std::to_array<std::string_view>(
      {"False",   "None",  "True",     "and",      "as",   "assert", "async", "await",
       "break",   "class", "continue", "def",      "del",  "elif",   "else",  "except",
       "finally", "for",   "from",     "global",   "if",   "import", "in",    "is",
       "lambda",  "max",   "min",      "nonlocal", "not",  "or",     "pass",  "raise",
       "return",  "try",   "while",    "with",     "yield"});
  for (char& letter : name) {
    if (letter < 0 || std::isalnum(letter) == 0) letter = '_';
  }
  if (std::isdigit(name.front()) != 0) name.insert(0, "_");
  if (std::ranges::count(reserved, name) > 0) name += '_';
  return name;
}

/// Exporters also write "?" and the like, which name nothing.
bool is_name(const std::string& text) {
  return text != "None" && text != "-1" && text.find_first_not_of("?* ") != std::string::npos;
}

class SymbolTable {
 public:
  SymbolTable(const Model& model, bool intended, const std::map<std::string, Bounds>& known)
      : model_(model), intended_(intended), known_(known) {}

  InputFacts build() && {
    for (const ValueId input : model_.graph.inputs) {
      const Declaration& declared = model_.values[input].declared;
      Fact fact{declared.type};
      if (declared.shape) {
        fact.shape.emplace();
        for (const DeclaredDim& dim : *declared.shape) {
          fact.shape->push_back(dim.is_fixed() ? *dim.size
                                               : symbol(dim, input, fact.shape->size()));
        }
      }
      result_.facts.push_back(std::move(fact));
    }
    return std::move(result_);
  }

 private:
  Dim symbol(const DeclaredDim& dim, ValueId input, size_t axis) {
    auto& symbols = result_.symbols;
    const bool named = is_name(dim.name);
    if (named && intended_) {
      const auto same = std::ranges::find(symbols, dim.name, &InputSymbol::declared_name);
      if (same != symbols.end()) {
        same->shared = true;
        return same->dim;
      }
    }
    std::string name = identifier(named ? dim.name : format("{}_{}", model_.name(input), axis));
    while (std::ranges::count(symbols, name, &InputSymbol::name) > 0) name += '_';

    // Sizes that people use stay below int32's limit, which exporters write for "to the end".
    Bounds bounds =
        intended_ ? Bounds{dim.size == 0 ? 0 : 1, INT32_MAX - 1} : Bounds{0, largest_size};
    if (const auto found = known_.find(name); found != known_.end()) bounds = found->second;
    symbols.push_back({name, named ? dim.name : "", input, axis, Dim::symbol(name, bounds)});
    return symbols.back().dim;
  }

  const Model& model_;
  bool intended_;
  const std::map<std::string, Bounds>& known_;
  InputFacts result_;
};

}  // namespace

InputFacts any_inputs(const Model& model) { return SymbolTable(model, false, {}).build(); }

InputFacts intended_inputs(const Model& model, const std::map<std::string, Bounds>& known) {
  return SymbolTable(model, true, known).build();
}

}  // namespace onnxrun
