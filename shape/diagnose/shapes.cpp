#include <onnxrun/shapes.h>

#include "graph/onnx/import.h"
#include "graph/onnx/model_file.h"
#include "shape/diagnose/annotations.h"
#include "shape/diagnose/check.h"
#include "shape/dim/work_limit.h"

namespace onnxrun {
namespace {

std::vector<std::string> assumptions_of(const Analysis& analysis) {
  std::vector<std::string> assumptions;
  for (const InputSymbol& symbol : analysis.inputs().symbols) {
    if (symbol.sharers.empty()) continue;
    std::vector<std::string> axes = {analysis.name_of(TensorAxis{symbol.input, symbol.axis})};
    for (const TensorAxis sharer : symbol.sharers) axes.push_back(analysis.name_of(sharer));
    assumptions.push_back(format("{} have one size, since they share the name {}", enumerate(axes),
                                 escape(symbol.declared_name)));
  }
  const auto is_free = [](const InputSymbol& symbol) { return !symbol.dim.is_number(); };
  if (std::ranges::any_of(analysis.inputs().symbols, is_free)) {
    assumptions.emplace_back(
        "no input is empty unless it is declared so, and the model accepts their sizes");
  }
  return assumptions;
}

Shapes shapes_of(const Analysis& analysis) {
  const Model& model = analysis.model();
  Shapes shapes{.assumptions = assumptions_of(analysis), .problems = find_errors(analysis)};
  for (const InputSymbol& symbol : analysis.inputs().symbols) {
    if (symbol.dim.is_number()) continue;
    shapes.symbols.push_back(
        {model.name(symbol.input), static_cast<int64_t>(symbol.axis), symbol.name});
  }
  const auto add = [&](ValueId id) {
    if (id != no_value && !model.values[id].is_hidden)
      shapes.tensors.push_back(info_of(model.values[id], analysis.facts()[id]));
  };
  std::ranges::for_each(model.graph.inputs, add);
  for (ValueId id = 0; id < std::ssize(model.values); ++id) {
    if (model.values[id].constant && !model.values[id].is_nested) add(id);
  }
  for (const Node& node : model.graph.nodes) std::ranges::for_each(node.outputs, add);
  return shapes;
}

}  // namespace

Shapes shapes(const std::filesystem::path& model, const ShapesOptions& options) {
  return guarded([&] {
    std::optional<ModelFile> file;
    if (!options.save.empty()) file.emplace(model);
    const Model outline = file ? file->outline() : import_model_file(model).model;
    const WorkLimit limit(outline);
    const Analysis analysis(outline, options.dims);
    Shapes found = shapes_of(analysis);
    if (!file) return found;
    if (!found.problems.empty()) {
      const Problem& first = found.problems[0];
      throw Error(ErrorKind::shape, "nothing was written, since " + first.message, first.node,
                  first.tensors);
    }
    file->declare(outline, better_annotations(analysis));
    file->save(options.save);
    return found;
  });
}

}  // namespace onnxrun
