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
  const auto inferred = static_cast<ValueId>(model.values.size());
  for_each_graph(model.graph, [&](Graph& graph) {
    recognize_activations(model, graph, facts);
    recognize_attention(model, graph, facts);
    fuse(model, graph, facts);
  });
  // The only values that fusion has added are constants.
  for (ValueId id = inferred; id < std::ssize(model.values); ++id) {
    if (const Tensor* constant = model.constant(id)) facts.set(id, Fact::of(*constant));
  }
  for_each_graph(model.graph, [&](Graph& graph) { fuse_expansions(model, graph, facts); });
}

}  // namespace onnxrun
