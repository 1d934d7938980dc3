#include "engine/rewrite/rewrite.h"

#include "engine/rewrite/editor.h"
#include "shape/input_facts.h"

namespace onnxrun {

namespace {

using Rewrite = void (*)(Model& model, Graph& graph, const Inference& facts);

void apply(Model& model, std::initializer_list<Rewrite> rewrites) {
  Inference facts(model, any_inputs(model).facts);
  facts.run();
  auto inferred = static_cast<ValueId>(model.values.size());
  for (const Rewrite rewrite : rewrites) {
    for_each_graph(model.graph, [&](Graph& graph) {
      rewrite(model, graph, facts);
      // The only values that these rewrites add are constants.
      for (; inferred < std::ssize(model.values); ++inferred)
        facts.set(inferred, Fact::of(*model.constant(inferred)));
    });
  }
}

bool has_node(const Model& model, bool (*matches)(const Node&)) {
  bool is_found = false;
  for_each_graph(model.graph, [&](const Graph& graph) {
    is_found |= std::ranges::any_of(graph.nodes, matches);
  });
  return is_found;
}

}  // namespace

void prune(Model& model) {
  remove_unused(model.graph, [](const Node&) { return true; });
}

void optimize(Model& model) {
  widen_halves(model);
  fold(model, true);
  if (has_node(model, [](const Node& node) {
        return node.is("DequantizeLinear") || node.is("MatMulInteger") || node.is("ConvInteger");
      })) {
    apply(model, {recognize_quantized});
    fold(model);
  }
  apply(model, {recognize_phases, recognize_normalizations, recognize_activations,
                recognize_attention, fuse, fuse_expansions});
  // What worked out the shapes of repeated heads would else be resolved again for each token.
  if (has_node(model, [](const Node& node) { return node.attributes.has("repeats"); })) fold(model);
}

}  // namespace onnxrun
