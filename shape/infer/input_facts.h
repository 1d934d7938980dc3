// What inference may take for granted about a model's inputs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/ir/ir.h"
#include "shape/facts/fact.h"

namespace onnxrun {

struct TensorAxis {
  ValueId value;
  size_t axis;

  auto operator<=>(const TensorAxis&) const = default;
};

/// A free size of the model, and the first axis that has it.
struct InputSymbol {
  std::string name;           ///< A valid identifier, unique in the model.
  std::string declared_name;  ///< As in the file; may be empty.
  ValueId input;
  size_t axis;
  Dim dim;
  /// The other axes that have its name, and are assumed to equal it.
  std::vector<TensorAxis> sharers;
};

struct InputFacts {
  /// In the order of the graph's inputs.
  std::vector<Fact> facts;
  std::vector<InputSymbol> symbols;
  bool as_intended = false;

  /// By its identifier, or else by its name in the file. Null if there is none.
  const InputSymbol* find(std::string_view name) const;
};

/// Exporters also write "?" and the like, which name nothing.
bool is_axis_name(const std::string& text);

/// Assumes nothing that a run does not check: each free axis has its own size, which may be 0.
/// Whatever follows from these facts holds for every run, so rewrites may rely on it.
InputFacts any_inputs(const Model& model);

/// The inputs as their author meant them, for people to read: none is empty, and axes with one name
/// have one size. `known` narrows the symbols that it names.
InputFacts intended_inputs(const Model& model, const std::map<std::string, Bounds>& known = {});

/// Likewise, but each axis has a size of its own, whatever its name.
InputFacts non_empty_inputs(const Model& model, const std::map<std::string, Bounds>& known = {});

}  // namespace onnxrun
