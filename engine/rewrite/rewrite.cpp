#include "engine/rewrite/rewrite.h"

#include "engine/rewrite/editor.h"
#include "shape/input_facts.h"

namespace onnxrun {

void prune(Model& model) {
  remove_unused(model.graph, [](const Node&) { return true; });
}

void optimize(Model& model) {
  fold(model);
  Inference facts(model, any_inputs(model).facts);
  facts.run();
  for_each_graph(model.graph, [&](Graph& graph) {
    recognize_activations(model, graph, facts);
    recognize_attention(model, graph, facts);
    fuse(model, graph, facts);
  });
  // Fusion has made new constants.
  Inference fused_facts(model, any_inputs(model).facts);
  fused_facts.run();
  for_each_graph(model.graph, [&](Graph& graph) { fuse_expansions(model, graph, fused_facts); });
}

}  // namespace onnxrun
