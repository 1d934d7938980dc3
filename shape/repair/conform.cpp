#include "shape/repair/conform.h"

#include "shape/diagnose/corrections.h"
#include "shape/diagnose/lapses.h"

namespace onnxrun {

std::vector<Change> conform(ModelFile& file) {
  const Model model = file.outline();
  Inference facts(model, any_inputs(model).facts);
  facts.run();
  Attributes to_bool;
  to_bool.set("to", static_cast<int64_t>(DType::boolean));
  Attributes to_row;
  to_row.set("axis", int64_t{0});

  std::vector<Change> changes;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const auto convert = [&](size_t input, std::string_view op, const Attributes& attributes) {
        const std::string& name = model.name(node.input(input));
        file.set_input(node, input, file.add_node(node, name, op, {name}, attributes));
      };
      if (node.is_inlined) continue;
      if (has_odd_condition(node, facts)) {
        convert(node.is("If") ? 0 : 1, "Cast", to_bool);
        changes.push_back(
            {node.name, format("{}: its condition is cast to bool", describe(node, model)),
             format("it is {}, which ONNX does not allow", facts[condition_of(node)].type)});
      }
      if (multiplies_vector(node, facts)) {
        convert(0, "Flatten", to_row);
        changes.push_back({node.name,
                           format("{}: its input A becomes a row", describe(node, model)),
                           "it is a vector, which ONNX does not allow"});
      }
    }
    for (const auto [test, choice] : find_phase_slips(model, graph, facts)) {
      if (test->is_inlined || choice->is_inlined) continue;
      const std::string& y = model.name(test->input(0));
      file.set_input(*choice, 0,
                     file.add_node(*choice, y, "GreaterOrEqual", {y, model.name(test->input(1))}));
      changes.push_back({test->name, format("{} becomes a GreaterOrEqual", describe(*test, model)),
                         "a negative real bin of a spectrum has the phase pi, and not -pi"});
    }
  });
  for (const ValueId id : model.repeated_weights)
    changes.push_back({"", format("a copy of weight {} is dropped", quote(model.name(id))),
                       "ONNX allows a name only once"});
  if (!model.repeated_weights.empty()) file.drop_repeated_weights();
  return changes;
}

}  // namespace onnxrun
