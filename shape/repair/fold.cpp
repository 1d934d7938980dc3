#include "shape/repair/fold.h"

#include <algorithm>
#include <set>

#include "graph/core/types.h"

namespace onnxrun {
namespace {

bool spreads(const Node& node) {
  return node.is("ConstantOfShape") || node.is("Expand") || node.is("Range") || node.is("Tile");
}

}  // namespace

std::optional<Model> with_folded_tables(const Model& outline, const Loader& load) try {
  Model builder = outline;
  builder.graph = {};
  builder.optional_inputs = {};
  std::set<ValueId> fixed = {no_value};
  std::set<ValueId> tables;
  std::set<ValueId> finished;
  const auto is_fixed = [&](ValueId id) {
    const Tensor* constant = outline.constant(id);
    return fixed.contains(id) || (constant != nullptr && constant->data() != nullptr &&
                                  std::ranges::count(outline.optional_inputs, id) == 0);
  };
  const auto is_table = [&](ValueId id) { return tables.contains(id); };
  for (const Node& node : outline.graph.nodes) {
    if (node.schema == nullptr || node.is_inlined) continue;
    if (node.subgraphs.empty() && !node.has(Trait::random) &&
        std::ranges::all_of(node.inputs, is_fixed)) {
      builder.graph.nodes.push_back(node);
      fixed.insert(node.outputs.begin(), node.outputs.end());
      const Tensor* given = outline.constant(node.input(0));
      const bool casts_integers = node.is("Cast") && given != nullptr && is_signed(given->type());
      if (node.outputs.size() == 1 &&
          (spreads(node) || casts_integers || std::ranges::any_of(node.inputs, is_table)))
        tables.insert(node.output(0));
      continue;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != no_value && is_table(node.inputs[i]) &&
          !node.schema->input(i).decides_sizes)
        finished.insert(node.inputs[i]);
    }
  }
  if (finished.empty()) return std::nullopt;

  builder.graph.outputs.assign(finished.begin(), finished.end());
  const NamedTensors values = load(std::move(builder))({});
  Model folded = outline;
  for (const ValueId id : finished) folded.values[id].constant = values[outline.name(id)];
  std::erase_if(folded.graph.nodes,
                [&](const Node& node) { return finished.contains(node.output(0)); });
  return folded;
} catch (const Error&) {
  return std::nullopt;  // The search on the model as it is reports the fault.
}

}  // namespace onnxrun
