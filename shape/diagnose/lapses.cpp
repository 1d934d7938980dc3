#include "shape/diagnose/lapses.h"

#include "graph/core/text.h"

namespace onnxrun {
namespace {

/// The dynamic size that a Squeeze without axes drops whenever it happens to be 1.
std::optional<Dim> squeezed_by_chance(const Node& node, const Inference& facts) {
  if (!node.is("Squeeze") || node.inputs.size() != 1 || node.attributes.has("axes"))
    return std::nullopt;
  for (const Dim& size : facts[node.input(0)].shape.value_or(Dims{})) {
    if (size.is_closed() && !size.is_number() && !provably_different(size, 1)) return size;
  }
  return std::nullopt;
}

/// What follows the node's name in a warning, or nothing.
std::string lapse_of(const Node& node, const Inference& facts) {
  if (const auto size = squeezed_by_chance(node, facts)) {
    return format("lists no axes, so it also drops the axis of size {} whenever that is 1", *size) +
           detail_line("note", "the shapes behind it cannot be checked") +
           detail_line("help", "name the axes in the source, as in x.squeeze(-1) or x.flatten(1)");
  }
  if (node.attributes.flag("trains_if_it_gives_statistics") && node.outputs.size() > 1) {
    return "lists statistics among its outputs, and so normalises by those of the batch, as in "
           "training" +
           detail_line("help", "if that was not meant, export the model in evaluation mode");
  }
  return {};
}

}  // namespace

std::vector<Problem> find_lapses(const Analysis& analysis) {
  const Model& model = analysis.model();
  std::vector<Problem> problems;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const std::string lapse = lapse_of(node, analysis.facts());
      if (lapse.empty()) continue;
      const ValueId operand = node.input(0);
      problems.push_back({false,
                          format("{} {}", describe(node, model), lapse),
                          node.name,
                          {operand != no_value ? model.name(operand) : ""}});
    }
  });
  return problems;
}

}  // namespace onnxrun
