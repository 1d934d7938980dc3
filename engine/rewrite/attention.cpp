// softmax(Q K * scale + mask) V, as exporters spell it out.
#include <algorithm>
#include <cmath>

#include "engine/rewrite/fusion.h"
#include "engine/rewrite/passes.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

/// Heads that are repeated: [b, h, t, d] to [b, h, 1, t, d], [b, h, n, t, d] and [b, h * n, t, d].
struct Repetition {
  ValueId source = no_value;
  int64_t count = 0;
  std::vector<const Node*> nodes;
};

/// Puts an onnxrun.Attention together, and takes into the match what that makes needless.
class AttentionBuilder {
 public:
  AttentionBuilder(Editor& editor, Match& match)
      : editor_(editor), match_(match), rank_(match.shape(match.root().output(0)).size()) {}

  /// Moves the constant factors of a value into the scale, and returns what they multiply.
  ValueId unscaled(ValueId id) {
    const Node* node = editor_.sole_reader(id) != nullptr ? editor_.producer(id) : nullptr;
    if (node == nullptr || !(node->is("Mul") || node->is("Div"))) return id;
    const size_t constant = node->is("Mul") && editor_.scalar(node->input(0), rank_) ? 0 : 1;
    const float value = editor_.scalar(node->input(constant), rank_).value_or(0);
    const float scale = node->is("Mul") ? scale_ * value : scale_ / value;
    // A scale far from 1 may be there to keep the product in range.
    const bool is_moderate = std::abs(scale) > 1e-4F && std::abs(scale) < 1e4F;
    if (!is_moderate || !has_rank(node->input(1 - constant))) return id;
    scale_ = scale;
    match_.parts.push_back({node});
    return unscaled(node->input(1 - constant));
  }

  bool has_rank(ValueId id) const {
    return editor_.is_ranked_float(id) && match_.shape(id).size() == rank_;
  }

  Node build(const Node& product, ValueId mask) {
    const ValueId queries = unscaled(product.input(0));
    const ValueId keys = unscaled(product.input(1));
    Node fused = successor_of(match_.root(), "onnxrun.Attention",
                              {queries, keys, match_.root().input(1), mask});
    fused.attributes.set("scale", scale_);
    if (rank_ == 4) share_heads(fused);
    return fused;
  }

 private:
  Repetition repetition_of(ValueId id) const {
    const Node* reshape = editor_.producer(id, "Reshape");
    const Node* expand =
        reshape != nullptr ? editor_.producer(reshape->input(0), "Expand") : nullptr;
    const Node* unsqueeze =
        expand != nullptr ? editor_.producer(expand->input(0), "Unsqueeze") : nullptr;
    if (unsqueeze == nullptr || !has_rank(unsqueeze->input(0)) || !has_rank(id)) return {};
    const Dims& x = match_.shape(unsqueeze->input(0));
    const Dims expanded = editor_.fact(expand->output(0)).shape.value_or(Dims{});
    if (editor_.fact(unsqueeze->output(0)).shape != Dims{x[0], x[1], 1, x[2], x[3]} ||
        expanded.size() != 5)
      return {};
    const Dim& count = expanded[2];
    const auto target_of = [](const NodeView& node) { return node.list("shape", 1); };
    const bool is_repetition = count.is_number() && count != 0 && provably_at_least(x[1], 1) &&
                               expanded == Dims{x[0], x[1], count, x[2], x[3]} &&
                               match_.ask(id, target_of) == Dims{x[0], x[1] * count, x[2], x[3]};
    return is_repetition
               ? Repetition{unsqueeze->input(0), count.number(), {reshape, expand, unsqueeze}}
               : Repetition{};
  }

  /// Has the node read the keys and the values as they are before their heads are repeated.
  void share_heads(Node& fused) {
    const Node* transpose = editor_.producer(fused.input(1), "Transpose");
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
    match_.parts.push_back({transpose, true});
    for (const Repetition* each : {&keys, &values}) {
      for (const Node* node : each->nodes) match_.parts.push_back({node, true});
    }
  }

  /// A mask is cut to the length of the repeated keys, which is that of their source.
  void read_lengths_from(ValueId source, ValueId repeated) {
    const std::span<const Node* const> readers = editor_.readers(repeated);
    for (const Node* reader : std::vector(readers.begin(), readers.end())) {
      const Node* gather =
          reader != nullptr && reader->is("Shape") && reader->attributes.all().empty()
              ? editor_.sole_reader(reader->output(0))
              : nullptr;
      const Tensor* index =
          gather != nullptr && gather->is("Gather") ? match_.constant(gather->input(1)) : nullptr;
      if (index != nullptr && index->size() == 1 &&
          read_element<int64_t>(index->type(), index->data(), 0) == 2)
        editor_.replace(*reader, successor_of(*reader, "Shape", {source}));
    }
  }

  Editor& editor_;
  Match& match_;
  size_t rank_;
  float scale_ = 1;
};

bool is_over_last_axis(const Match& match, ValueId softmax) {
  const int64_t axis = match.producer(softmax).attributes.integer("axis");
  return axis == -1 || axis == std::ssize(match.shape(softmax)) - 1;
}

bool has_depth(const Match& match, ValueId product) {
  return provably_at_least(match.shape(match.producer(product).input(0)).back(), 1);
}

Pattern maybe_scaled(const Pattern& x) { return (x * any_scalar()) | (x / any_scalar()) | x; }

}  // namespace

void fuse_attention(Editor& editor) {
  const Pattern product =
      op("MatMul", {anything(), anything()}).require(has_depth, "may get empty queries");
  const Pattern scores = maybe_scaled(maybe_scaled(maybe_scaled(product)));
  const Pattern mask = anything();
  const Pattern softmax = op("Softmax", {(scores + mask) | scores})
                              .require(is_over_last_axis, "is not over the last axis");
  // PyTorch gives zeros for a row that is all masked.
  const Pattern guarded = op("Where", {op("IsNaN", {softmax}), 0.0, softmax});

  const auto replace = [&](Match& match) -> std::optional<Node> {
    AttentionBuilder builder(editor, match);
    const Node& first = *match.node(product);
    for (const ValueId id :
         {first.input(0), first.input(1), match[softmax], match.root().input(1)}) {
      if (!builder.has_rank(id) || match.shape(id).size() < 2)
        match.object(id, format("has {} axes, and the result {}", match.shape(id).size(),
                                match.shape(match.root().output(0)).size()));
    }
    if (builder.unscaled(match[scores]) != match[product])
      match.object(match[scores], "scales by less than 1e-4 or more than 1e4");
    if (!match.objection.empty()) return std::nullopt;
    Node fused = builder.build(first, match[mask]);
    fused.name = match.node(softmax)->name;
    fused.attributes.set("zeroes_nan", int64_t{match[guarded] != no_value ? 1 : 0});
    return fused;
  };
  apply_fusions(editor, {{"Attention", op("MatMul", {guarded | softmax}), replace}});
}

}  // namespace onnxrun
