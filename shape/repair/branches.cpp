#include "shape/repair/branches.h"

#include "shape/infer/inference.h"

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

}  // namespace

std::vector<Change> inline_known_branches(ModelFile& file) {
  std::vector<Change> changes;
  while (true) {
    const Model model = file.outline();
    Inference facts(model, any_inputs(model).facts);
    // A weight that is also an input may be fed other values.
    for (const ValueId id : model.optional_inputs) facts.set(id, {facts[id].type, facts[id].shape});
    const size_t before = changes.size();
    inline_known(model, model.graph, facts.run(), file, changes);
    if (changes.size() == before) return changes;
  }
}

}  // namespace onnxrun
