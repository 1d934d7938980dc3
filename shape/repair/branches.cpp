#include "shape/repair/branches.h"

#include "graph/types.h"
#include "shape/inference.h"

namespace onnxrun {
namespace {

/// Inlines the outermost ones, since that moves the nodes within them.
void inline_known(const Model& model, const Graph& graph, const Inference& facts, ModelFile& file,
                  std::vector<Change>& changes) {
  for (const Node& node : graph.nodes) {
    if (node.is_inlined) continue;
    const bool is_sound = std::ranges::count(facts.findings(), &node, &Finding::node) == 0;
    const auto taken = node.is("If") && is_sound ? facts.taken_branch(node) : std::nullopt;
    if (!taken) {
      for (const Graph& subgraph : node.subgraphs)
        inline_known(model, subgraph, facts, file, changes);
      continue;
    }
    const std::string& role = node.subgraphs[*taken].role;
    file.inline_branch(node, role);
    changes.push_back({node.name, format("{} gives way to its {}", describe(node, model), role),
                       format("its condition is always {}", role == "then_branch")});
  }
}

void cast_conditions(const Model& model, const Inference& facts, ModelFile& file,
                     std::vector<Change>& changes) {
  Attributes to_bool;
  to_bool.set("to", static_cast<int64_t>(DType::boolean));
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const ValueId condition = condition_of(node);
      const DType type = condition != no_value ? facts[condition].type : DType::boolean;
      if (type == DType::boolean || !is_arithmetic(type) || node.is_inlined) continue;
      const std::string& name = model.name(condition);
      file.set_input(node, node.is("If") ? 0 : 1,
                     file.add_node(node, name, "Cast", {name}, to_bool));
      changes.push_back({node.name,
                         format("{}: its condition is cast to bool", describe(node, model)),
                         format("it is {}, which ONNX does not allow", type)});
    }
  });
}

}  // namespace

std::vector<Change> simplify_branches(ModelFile& file) {
  std::vector<Change> changes;
  while (true) {
    const Model model = file.outline();
    Inference facts(model, any_inputs(model).facts);
    // A weight that is also an input may be fed other values.
    for (const ValueId id : model.optional_inputs) facts.set(id, {facts[id].type, facts[id].shape});
    const size_t before = changes.size();
    inline_known(model, model.graph, facts.run(), file, changes);
    if (changes.size() > before) continue;
    cast_conditions(model, facts, file, changes);
    return changes;
  }
}

}  // namespace onnxrun
