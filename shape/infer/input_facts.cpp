#include "shape/infer/input_facts.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_map>

#include "graph/core/text.h"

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
    if (static_cast<unsigned char>(letter) > 127 || std::isalnum(letter) == 0) letter = '_';
  }
  if (std::isdigit(name.front()) != 0) name.insert(0, "_");
  if (std::ranges::count(reserved, name) > 0) name += '_';
  return name;
}

enum class Assuming { nothing, non_empty, shared_names };

class SymbolTable {
 public:
  SymbolTable(const Model& model, Assuming assuming, const std::map<std::string, Bounds>& known)
      : model_(model), assuming_(assuming), known_(known) {
    result_.as_intended = assuming != Assuming::nothing;
  }

  InputFacts build() && {
    for (const ValueId input : model_.graph.inputs) {
      const Declaration& declared = model_.values[input].declared;
      Fact fact{declared.type};
      if (declared.shape) {
        fact.shape.emplace();
        // The items of a sequence differ and an optional may be absent, so neither defines a
        // symbol.
        for (const DeclaredDim& dim : *declared.shape) {
          if (dim.is_fixed()) {
            fact.shape->emplace_back(*dim.size);
          } else {
            fact.shape->push_back(declared.is_plain() ? symbol(dim, input, fact.shape->size())
                                                      : Dim::unknown());
          }
        }
      }
      if (declared.is_sequence) fact = Fact::sequence(fact, Dim::unknown());
      if (declared.key_type != DType::undefined)
        fact = Fact::map(declared.key_type, {declared.type, Dims{Dim::unknown()}});
      fact.is_optional = declared.is_optional;
      result_.facts.push_back(std::move(fact));
    }
    return std::move(result_);
  }

 private:
  Dim symbol(const DeclaredDim& dim, ValueId input, size_t axis) {
    auto& symbols = result_.symbols;
    const bool named = is_axis_name(dim.name);
    const auto same =
        named ? symbols.begin() +
                    first_named_.try_emplace(dim.name, std::ssize(symbols)).first->second
              : symbols.end();
    if (same != symbols.end() && assuming_ == Assuming::shared_names) {
      same->sharers.push_back({input, axis});
      return same->dim;
    }
    const std::string base =
        identifier(named ? dim.name : format("{}_{}", model_.name(input), axis));
    std::string name = base;
    while (uses_[name]++ > 0) name += uses_[name] == 2 ? "_" : format("_{}", uses_[name]);

    // Sizes that people use stay below int32's limit, which exporters write for "to the end".
    Bounds bounds = result_.as_intended ? Bounds{dim.size == 0 ? 0 : 1, INT32_MAX - 1}
                                        : Bounds{0, largest_size};
    const auto found = known_.find(same != symbols.end() ? same->name : name);
    if (found != known_.end()) bounds = found->second;
    symbols.push_back({name, named ? dim.name : "", input, axis, Dim::symbol(name, bounds)});
    return symbols.back().dim;
  }

  const Model& model_;
  Assuming assuming_;
  const std::map<std::string, Bounds>& known_;
  InputFacts result_;
  /// Positions among the symbols, by declared name.
  std::unordered_map<std::string, ptrdiff_t> first_named_;
  std::unordered_map<std::string, int> uses_;
};

}  // namespace

bool is_axis_name(const std::string& text) {
  return text != "None" && text != "-1" && text.find_first_not_of("?* ") != std::string::npos;
}

InputFacts any_inputs(const Model& model) {
  return SymbolTable(model, Assuming::nothing, {}).build();
}

InputFacts intended_inputs(const Model& model, const std::map<std::string, Bounds>& known) {
  return SymbolTable(model, Assuming::shared_names, known).build();
}

InputFacts non_empty_inputs(const Model& model, const std::map<std::string, Bounds>& known) {
  return SymbolTable(model, Assuming::non_empty, known).build();
}

const InputSymbol* InputFacts::find(std::string_view name) const {
  auto found = std::ranges::find(symbols, name, &InputSymbol::name);
  if (found == symbols.end() && !name.empty())
    found = std::ranges::find(symbols, name, &InputSymbol::declared_name);
  return found == symbols.end() ? nullptr : &*found;
}

}  // namespace onnxrun
