#include "shape/diagnose/lapses.h"

#include <algorithm>

#include "graph/core/types.h"
#include "shape/diagnose/corrections.h"
#include "shape/diagnose/explain.h"
#include "shape/rules/parameters.h"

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

std::string repair_help(const Node& node, const Model& model) {
  return node.is_inlined ? "" : detail_line("help", repair_command(model));
}

/// What follows the node's name in a warning, or nothing.
std::string lapse_of(const Node& node, const Model& model, const Inference& facts) {
  const std::string help = repair_help(node, model);
  if (has_odd_condition(node, facts)) {
    return format("has a condition of type {}, where other runtimes need bool{}",
                  facts[condition_of(node)].type, help);
  }
  if (multiplies_vector(node, facts))
    return "gets a vector as A, where other runtimes need a matrix" + help;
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

bool has_odd_condition(const Node& node, const Inference& facts) {
  const ValueId condition = condition_of(node);
  return condition != no_value && facts[condition].type != DType::boolean &&
         is_arithmetic(facts[condition].type);
}

bool multiplies_vector(const Node& node, const Inference& facts) {
  return node.is("Gemm") && node.output(0) != no_value && facts[node.output(0)].shape &&
         facts[node.input(0)].shape.value().size() == 1;
}

std::vector<Problem> find_lapses(const Analysis& analysis) {
  const Model& model = analysis.model();
  std::vector<Problem> problems;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const std::string lapse = lapse_of(node, model, analysis.facts());
      if (lapse.empty()) continue;
      const ValueId operand = node.is("Loop") ? node.input(1) : node.input(0);
      problems.push_back({false,
                          format("{} {}", describe(node, model), lapse),
                          node.name,
                          {operand != no_value ? model.name(operand) : ""}});
    }
    for (const auto [test, choice] : find_phase_slips(model, graph, analysis.facts())) {
      const std::string slip =
          format("{} gives a negative real bin of a spectrum the phase -pi, where PyTorch gives pi",
                 describe(*test, model)) +
          detail_line("note",
                      "onnxrun corrects that unless `optimize` is off, but other runtimes do not");
      problems.push_back(
          {false, slip + repair_help(*choice, model), test->name, {model.name(test->input(0))}});
    }
  });
  for (const ValueId id : model.repeated_weights) {
    problems.push_back(
        {.message = format("weight {} is stored twice, which other tools refuse{}",
                           quote(model.name(id)), detail_line("help", repair_command(model))),
         .tensors = {model.name(id)}});
  }
  return problems;
}

}  // namespace onnxrun
