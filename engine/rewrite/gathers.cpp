// A GatherElements along the rows of a batch of products, with indices that an Expand repeats. That
// is how attention takes in relative positions, and it needs only a band of each product.
#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"

namespace onnxrun {

void fuse_gathers(Editor& editor) {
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

}  // namespace onnxrun
