#include <algorithm>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"
#include "graph/core/memory.h"
#include "kernels/native/window_iterator.h"

namespace onnxrun {
namespace {

/// A tensor with fewer elements in each image stays in the cache anyway.
constexpr double least_elements = 1 << 18;
/// With more weights, fetching them anew for each band would cost more than it saves.
constexpr int64_t most_weights = 1 << 14;

Window window_of(const Editor& editor, const Node& conv) {
  return conv_window(NodeView(conv, editor.facts().inputs_of(conv)));
}

bool has_constant_weights(const Editor& editor, const Node& conv) {
  const Tensor* weights = editor.model().constant(conv.input(1));
  return editor.is_ranked_float(conv.output(0)) && weights != nullptr && weights->size() > 0;
}

bool is_depthwise(const Editor& editor, const Node& conv) {
  if (!has_constant_weights(editor, conv)) return false;
  const Shape& shape = editor.model().constant(conv.input(1))->shape();
  return shape[1] == 1 && conv.attributes.integer("group") == shape[0] &&
         tap_count(window_of(editor, conv)) <= most_masked_taps;
}

bool is_large_expansion(const Editor& editor, const Node& conv) {
  if (!has_constant_weights(editor, conv) || conv.attributes.integer("group") != 1 ||
      conv.expansion)
    return false;
  const bool has_plain_bias =
      conv.input(2) == no_value || editor.model().constant(conv.input(2)) != nullptr;
  const bool has_residual =
      std::ranges::count(conv.epilogue.steps, PostOp::Kind::add, &PostOp::kind) > 0;
  double elements = 1;
  for (const Dim& size : std::span(editor.fact(conv.output(0)).shape.value()).subspan(1))
    elements *= static_cast<double>(size.bounds().high);
  return has_plain_bias && !has_residual && is_pointwise(window_of(editor, conv)) &&
         elements >= least_elements &&
         editor.model().constant(conv.input(1))->size() <= most_weights;
}

}  // namespace

void fuse_expansions(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  for (Node& node : graph.nodes) {
    Node* first = node.is("Conv") ? editor.producer(node.input(0), "Conv") : nullptr;
    if (first == nullptr || editor.sole_reader(node.input(0)) != &node ||
        !is_depthwise(editor, node) || !is_large_expansion(editor, *first))
      continue;
    const Tensor& weights = *model.constant(first->input(1));
    const Tensor* bias = model.constant(first->input(2));
    Node fused = node;
    fused.inputs[0] = first->input(0);
    fused.expansion = {
        clone(weights),
        bias != nullptr ? clone(*bias) : Tensor(DType::float32, {weights.shape()[0]}),
        first->epilogue.steps};
    std::vector<std::string> absorbed = first->epilogue.absorbed;
    absorbed.emplace_back("Conv");
    fused.epilogue.absorbed.insert(fused.epilogue.absorbed.begin(), absorbed.begin(),
                                   absorbed.end());
    editor.remove(*first);
    editor.replace(node, std::move(fused));
  }
}

}  // namespace onnxrun
