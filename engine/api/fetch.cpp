#include "engine/api/fetch.h"

#include <onnxrun/error.h>

#include <algorithm>

#include "graph/core/text.h"

namespace onnxrun {

std::vector<std::string> tensors_named_by(const Model& model, const std::string& name) {
  const auto is_tensor = [&](const Value& value) { return value.name == name && !value.is_nested; };
  if (name.empty() || std::ranges::any_of(model.values, is_tensor)) return {name};
  std::vector<ValueId> made;
  for (const Node& node : model.graph.nodes) {
    if (node.name == name) std::ranges::copy(node.outputs, std::back_inserter(made));
  }
  std::erase(made, no_value);
  // The parts of a lowered node all bear its name, but only its own outputs are in the file.
  const auto is_hidden = [&](ValueId id) { return model.values[id].is_hidden; };
  if (!std::ranges::all_of(made, is_hidden)) std::erase_if(made, is_hidden);
  std::vector<std::string> names;
  for (const ValueId id : made) names.push_back(model.name(id));
  return names.empty() ? std::vector{name} : names;
}

ValueId find_tensor(const Model& model, const std::string& name) {
  std::vector<ValueId> ids = model.graph.inputs;
  std::ranges::copy(captures(model.graph), std::back_inserter(ids));
  for (const Node& node : model.graph.nodes)
    std::ranges::copy(node.outputs, std::back_inserter(ids));
  std::erase(ids, no_value);
  // The name that a function's tensor has been given may be one that the file has too.
  std::ranges::stable_partition(ids, [&](ValueId id) { return !model.values[id].is_hidden; });
  std::vector<std::string> names;
  for (const ValueId id : ids) {
    if (model.name(id) == name) return id;
    names.push_back(model.name(id));
  }

  std::string advice = suggest(name, names);
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const auto is_it = [&](ValueId id) { return id != no_value && model.name(id) == name; };
      if (name.empty() || (node.name != name && std::ranges::none_of(node.outputs, is_it)))
        continue;
      advice =
          format("{} {}", describe(node, model),
                 &graph == &model.graph ? "leads to no output, so name its tensor"
                                        : "is in a subgraph, from which nothing can be fetched");
    }
  });
  throw Error(ErrorKind::argument, format("the model has no tensor {}; {}", quote(name), advice),
              {}, {name});
}

}  // namespace onnxrun
