// Gathers that need only a part of what the node before them would make.
#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// A GatherElements along the rows of a batch of products, with indices that an Expand repeats.
/// That is how attention takes in relative positions, and it needs only a band of each product.
void fuse_gathered_products(Editor& editor) {
  const auto rank = [&](ValueId id) {
    return editor.is_ranked_float(id) ? std::ssize(*editor.fact(id).shape) : 0;
  };
  for (const Node& gather : editor.graph().nodes) {
    if (!gather.is("GatherElements")) continue;
    const ValueId data = gather.input(0);
    const Node* product = editor.producer(data, "MatMul");
    const Node* expand = editor.producer(gather.input(1), "Expand");
    const int64_t axis = gather.attributes.integer("axis");
    // A single matrix on the right may be weights, which are better packed once.
    if (product == nullptr || expand == nullptr || editor.sole_reader(data) != &gather ||
        rank(product->input(0)) < 2 || rank(product->input(1)) < 3 ||
        (axis != -1 && axis != rank(data) - 1))
      continue;
    // The three nodes stay for their rules, which check each run's sizes. Nothing needs their data.
    const ValueId shape =
        editor.insert_before(gather, "Shape", {editor.insert_before(gather, gather)});
    editor.replace(gather,
                   successor_of(gather, "onnxrun.GatheredMatMul",
                                {product->input(0), product->input(1), expand->input(0), shape}));
  }
}

/// Attention often splits one projection by a Reshape, a Transpose, and a Gather for each of Q, K
/// and V. If the Gathers come first they copy longer runs, and the Transposes are only views.
void gather_before_transposing(Editor& editor) {
  for (const Node& gather : editor.graph().nodes) {
    const Node* transpose =
        gather.is("Gather") ? editor.producer(gather.input(0), "Transpose") : nullptr;
    if (transpose == nullptr || editor.producer(transpose->input(0), "Reshape") == nullptr)
      continue;
    const Fact& index = editor.fact(gather.input(1));
    const Fact& data = editor.fact(gather.input(0));
    // With a shape for the result, both rules have accepted their nodes.
    if (!editor.fact(gather.output(0)).shape || !data.shape || data.shape->size() < 2 ||
        index.shape != Dims{} || !index.has_known_values())
      continue;
    const size_t axis = NodeView(gather, editor.facts().inputs_of(gather)).axis();
    // A fault at run time would name another axis.
    if (!(*data.shape)[axis].is_number()) continue;
    const std::vector<size_t> order =
        permutation(NodeView(*transpose, editor.facts().inputs_of(*transpose)));
    Shape rest;
    for (const size_t each : order) {
      if (each != order[axis])
        rest.push_back(static_cast<int64_t>(each > order[axis] ? each - 1 : each));
    }
    Node first = successor_of(gather, "Gather", {transpose->input(0), gather.input(1)});
    first.attributes.set("axis", static_cast<int64_t>(order[axis]));
    Node second =
        successor_of(gather, "Transpose", {editor.insert_before(gather, std::move(first))});
    second.attributes.set("perm", rest);
    editor.replace(gather, std::move(second));
    editor.remove_if_unread(*transpose);
  }
}

}  // namespace

void fuse_gathers(Editor& editor) {
  fuse_gathered_products(editor);
  gather_before_transposing(editor);
}

}  // namespace onnxrun
