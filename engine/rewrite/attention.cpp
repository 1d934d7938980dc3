#include <cmath>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

/// Matches MatMul(Softmax(MatMul(q, k) * scale + mask), v), outwards from its Softmax.
class AttentionMatch {
 public:
  AttentionMatch(Editor& editor, Node& softmax)
      : editor_(editor),
        rank_(editor.fact(softmax.output(0)).shape.value().size()),
        nodes_{&softmax} {}

  void fuse() {
    const Node& softmax = *nodes_[0];
    const int64_t axis = softmax.attributes.integer("axis");
    if (rank_ < 2 || (axis != -1 && std::cmp_not_equal(axis, rank_ - 1))) return;
    const ValueId weights = skip_nan_guard(softmax.output(0));
    Node* last = editor_.sole_reader(weights);
    if (last == nullptr || !last->is("MatMul") || last->input(0) != weights ||
        !is_ranked(last->input(1)) || !is_ranked(last->output(0)) ||
        !match_scores(softmax.input(0))) {
      return;
    }

    Node fused = successor_of(*last, "onnxrun.Attention", {q_, k_, last->input(1)});
    fused.name = softmax.name;
    if (mask_ != no_value) fused.inputs.push_back(mask_);
    fused.attributes.set("scale", scale_);
    fused.attributes.set("zeroes_nan", int64_t{zeroes_nan_});
    share_heads(fused);
    for (Node* node : nodes_) editor_.remove(*node);
    editor_.replace(*last, std::move(fused));
    for (Node* node : repeating_) editor_.remove_if_unread(*node);
  }

 private:
  bool is_ranked(ValueId id) const {
    return editor_.is_ranked_float(id) && editor_.fact(id).shape->size() == rank_;
  }

  /// The node that makes a value, if nothing else reads that.
  Node* private_producer(ValueId id, std::string_view op) const {
    return is_ranked(id) ? editor_.private_producer(id, op) : nullptr;
  }

  /// Heads that are repeated: [b, h, t, d] to [b, h, 1, t, d], [b, h, n, t, d] and [b, h * n, t,
  /// d].
  struct Repetition {
    ValueId source = no_value;
    int64_t count = 0;
    std::vector<Node*> nodes;
  };

  Repetition repetition_of(ValueId id) const {
    Node* reshape = editor_.producer(id, "Reshape");
    Node* expand = reshape != nullptr ? editor_.producer(reshape->input(0), "Expand") : nullptr;
    Node* unsqueeze = expand != nullptr ? editor_.producer(expand->input(0), "Unsqueeze") : nullptr;
    if (unsqueeze == nullptr || !is_ranked(unsqueeze->input(0)) || !is_ranked(id)) return {};
    const Dims& x = *editor_.fact(unsqueeze->input(0)).shape;
    const Dims expanded = editor_.fact(expand->output(0)).shape.value_or(Dims{});
    if (editor_.fact(unsqueeze->output(0)).shape != Dims{x[0], x[1], 1, x[2], x[3]} ||
        expanded.size() != 5)
      return {};
    const Dim& count = expanded[2];
    const bool is_repetition =
        count.is_number() && count != 0 && provably_at_least(x[1], 1) &&
        expanded == Dims{x[0], x[1], count, x[2], x[3]} &&
        NodeView(*reshape, editor_.facts().inputs_of(*reshape)).list("shape", 1) ==
            Dims{x[0], x[1] * count, x[2], x[3]};
    return is_repetition
               ? Repetition{unsqueeze->input(0), count.number(), {reshape, expand, unsqueeze}}
               : Repetition{};
  }

  /// Has the node read the keys and the values as they are before their heads are repeated.
  void share_heads(Node& fused) {
    Node* transpose = rank_ == 4 ? editor_.producer(k_, "Transpose") : nullptr;
    const auto* perm = transpose != nullptr ? transpose->attributes.find<Shape>("perm") : nullptr;
    if (perm == nullptr || *perm != Shape{0, 1, 3, 2}) return;
    const Repetition keys = repetition_of(transpose->input(0));
    const Repetition values = repetition_of(fused.input(2));
    // Unless they are repeated, the keys could have one head that broadcasts to those of the
    // values.
    if (keys.count < 2 || keys.count != values.count) return;
    fused.inputs[1] = keys.source;
    fused.inputs[2] = values.source;
    fused.attributes.set("repeats", keys.count);
    read_lengths_from(keys.source, transpose->input(0));
    repeating_ = {transpose};
    for (const Repetition* each : {&keys, &values})
      std::ranges::copy(each->nodes, std::back_inserter(repeating_));
  }

  /// A mask is cut to the length of the repeated keys, which is that of their source.
  void read_lengths_from(ValueId source, ValueId repeated) {
    for (Node* reader : editor_.readers(repeated)) {
      const Node* gather =
          reader != nullptr && reader->is("Shape") && reader->attributes.all().empty()
              ? editor_.sole_reader(reader->output(0))
              : nullptr;
      const Tensor* index = gather != nullptr && gather->is("Gather")
                                ? editor_.model().constant(gather->input(1))
                                : nullptr;
      if (index == nullptr || index->size() != 1 ||
          read_element<int64_t>(index->type(), index->data(), 0) != 2)
        continue;

      editor_.replace(*reader, successor_of(*reader, "Shape", {source}));
    }
  }

  /// PyTorch gives a row that is all masked zeros: Where(IsNaN(p), 0, p).
  ValueId skip_nan_guard(ValueId weights) {
    const std::vector<Node*> readers = editor_.readers(weights);
    if (readers.size() != 2 || readers[0] == nullptr || readers[1] == nullptr) return weights;
    const Node& test = *readers[0];
    const Node& choice = *readers[1];
    zeroes_nan_ = test.is("IsNaN") && choice.is("Where") &&
                  editor_.sole_reader(test.output(0)) == &choice && choice.input(2) == weights &&
                  editor_.scalar(choice.input(1), rank_) == 0;
    if (!zeroes_nan_) return weights;
    nodes_.insert(nodes_.end(), readers.begin(), readers.end());
    return choice.output(0);
  }

  /// Moves constant factors into the scale.
  ValueId unscaled(ValueId id) {
    Node* node = private_producer(id, "Mul");
    if (node == nullptr) node = private_producer(id, "Div");
    if (node == nullptr) return id;
    const size_t constant = node->is("Mul") && editor_.scalar(node->input(0), rank_) ? 0 : 1;
    const float value = editor_.scalar(node->input(constant), rank_).value_or(0);
    const float scale = node->is("Mul") ? scale_ * value : scale_ / value;
    // A scale far from 1 may be there to keep the product in range.
    const bool is_moderate = std::abs(scale) > 1e-4F && std::abs(scale) < 1e4F;
    if (!is_moderate || !is_ranked(node->input(1 - constant))) return id;
    scale_ = scale;
    nodes_.push_back(node);
    return unscaled(node->input(1 - constant));
  }

  bool match_product(ValueId id) {
    const size_t matched = nodes_.size();
    scale_ = 1;
    Node* product = private_producer(unscaled(id), "MatMul");
    if (product == nullptr || !is_ranked(product->input(0)) || !is_ranked(product->input(1)) ||
        !provably_at_least(editor_.fact(product->input(0)).shape->back(), 1)) {
      nodes_.resize(matched);
      return false;
    }
    nodes_.push_back(product);
    q_ = unscaled(product->input(0));
    k_ = unscaled(product->input(1));
    return true;
  }

  bool match_scores(ValueId id) {
    Node* sum = private_producer(id, "Add");
    if (sum == nullptr) return match_product(id);
    nodes_.push_back(sum);
    for (const size_t side : {0, 1}) {
      mask_ = sum->input(1 - side);
      if (match_product(sum->input(side))) return true;
    }
    return false;
  }

  Editor& editor_;
  size_t rank_;
  std::vector<Node*> nodes_;
  std::vector<Node*> repeating_;
  ValueId q_ = no_value;
  ValueId k_ = no_value;
  ValueId mask_ = no_value;
  float scale_ = 1;
  bool zeroes_nan_ = false;
};

}  // namespace

void recognize_attention(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  for (Node& node : graph.nodes) {
    if (node.is("Softmax") && editor.is_ranked_float(node.output(0)))
      AttentionMatch(editor, node).fuse();
  }
}

}  // namespace onnxrun
