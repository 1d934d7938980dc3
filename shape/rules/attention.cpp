// Attention in its several forms, and the operators that go with it in language models.
#include <algorithm>
#include <array>

#include "graph/core/types.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

/// What a rewrite makes of two MatMuls and a Softmax. K has its keys as columns.
void plain_attention(const NodeView& node) {
  node.require_same_type();
  node.require_type(0, [](DType type) { return type == DType::float32; }, "type float32");
  node.require_min_rank(0, 2);
  const size_t rank = node.rank(0);
  for (const size_t i : {1, 2}) node.require_rank(i, rank);
  const Dim depth = node.require_equal({0, rank - 1}, {1, rank - 2}, "the inner sizes of Q and K");
  node.require({at_least, depth, 1}, [] { return Fault("has empty queries"); });
  Dims scores = {node.size({0, rank - 2}), node.size({1, rank - 1})};
  if (node.has_input(3) && node.rank(3) > rank) node.require_rank(3, rank);
  for (size_t back = 1; node.has_input(3) && back <= std::min<size_t>(node.rank(3), 2); ++back) {
    const Dim& size = node.size({3, node.rank(3) - back});
    node.require({broadcastable, scores[2 - back], size}, [&] {
      return Fault(format("cannot add a mask of {} to scores of {}", node.shape(3), scores));
    });
    scores[2 - back] = broadcast(scores[2 - back], size);
  }
  node.require_size({2, rank - 2}, scores[1], "one for each key");
  Dims result = node.broadcast_inputs({}, 2);
  result.insert(result.end(), {scores[0], node.size({2, rank - 1})});
  node.set_shape(0, result);
}

/// With the attribute `repeats`, K has its keys as rows, and so many heads of Q share each of K and
/// V.
void fused_attention(const NodeView& node) {
  if (!node.attributes().has("repeats")) return plain_attention(node);
  for (const size_t i : {1, 2}) node.require_rank(i, 4);
  const Dim key_heads = node.require_equal({1, 1}, {2, 1}, "the heads of keys and of values");
  const Dim heads = key_heads * node.attributes().positive("repeats");
  node.require_rank(0, 4);
  const Fact keys{node.type(1),
                  Dims{node.size({1, 0}), heads, node.size({1, 3}), node.size({1, 2})}};
  const Fact values{node.type(2),
                    Dims{node.size({2, 0}), heads, node.size({2, 2}), node.size({2, 3})}};
  std::vector<const Fact*> inputs = {&node.input(0), &keys, &values};
  if (node.has_input(3)) inputs.push_back(&node.input(3));
  plain_attention(node.with_inputs(inputs));
}

/// The nodes that it stands for stay in the graph for their rules, all but the last MatMul.
void masked_attention(const NodeView& node) {
  const Fact weights{node.type(0), node.integers(3)};
  const std::array<const Fact*, 2> factors = {&weights, &node.input(2)};
  const NodeView product = node.with_inputs(factors);
  product.require_same_type();
  for (const size_t i : {0, 1}) product.require_min_rank(i, 2);
  const size_t rank = product.rank(0);
  node.require_size({2, node.rank(2) - 2}, product.size({0, rank - 1}), "one for each key");
  Dims result = product.broadcast_inputs({}, 2);
  result.insert(result.end(), {product.size({0, rank - 2}), node.shape(2).back()});
  node.set_shape(0, result);
}

Dims output_shape(const NodeView& node, const Heads& heads) {
  if (node.rank(0) == 3) return {heads.batch, heads.queries, heads.query_heads * heads.value_size};
  return {heads.batch, heads.query_heads, heads.queries, heads.value_size};
}

/// Its last axis may be shorter than the keys, and the rest of them are then masked.
void require_mask(const NodeView& node, Dims scores) {
  node.require_type(3, is_arithmetic, "type bool or a type of numbers");
  node.require_min_rank(3, 1);
  const InputAxis last{3, node.rank(3) - 1};
  node.require({at_least, max(scores.back(), 1), node.size(last)}, [&] {
    return Fault(
        format("has a mask for {} keys, but only {} of them", node.size(last), scores.back()),
        {last});
  });
  scores.back() = node.size(last);
  node.require_stretchable(3, scores);
}

void attention(const NodeView& node) {
  node.set_type(2, node.type(2));
  const Heads heads = attention_heads(node);
  Dim keys = heads.keys;
  if (node.has_input(4) != node.has_input(5))
    throw Fault::malformed("needs both past_key and past_value, or neither");
  if (node.has_input(4)) {
    node.require_type_of(4, 1);
    node.require_type_of(5, 2);
    node.require_rank(4, 4);
    node.require_shape(4, {heads.batch, heads.key_heads, node.size({4, 2}), heads.key_size});
    node.require_shape(5, {heads.batch, heads.key_heads, node.size({4, 2}), heads.value_size});
    keys = keys + node.size({4, 2});
  }
  for (const char* side : {"left_window_size", "right_window_size"}) {
    if (const int64_t size = node.attributes().integer(side); size < -1)
      throw Fault::malformed(format("has {} {}, but that must be -1 or more", side, size));
  }
  const Dims scores = {heads.batch, heads.query_heads, heads.queries, keys};
  if (node.has_input(3)) require_mask(node, scores);
  node.require_integer(6);
  node.require_shape(6, {heads.batch});
  node.set_shape(0, output_shape(node, heads));
  node.set_shape(1, {heads.batch, heads.key_heads, keys, heads.key_size});
  node.set_shape(2, {heads.batch, heads.key_heads, keys, heads.value_size});
  node.set_shape(3, scores);
}

void flex_attention(const NodeView& node) {
  node.require_rank(0, 4);
  node.set_shape(0, output_shape(node, attention_heads(node)));
}

/// The first step of a FlexAttention that has modifiers.
void attention_scores(const NodeView& node) {
  node.set_type(0, node.attributes().element_type(
                       "softmax_precision",
                       node.type(0) == DType::float64 ? DType::float64 : DType::float32));
  node.require_rank(0, 4);
  const Heads heads = attention_heads(node);
  node.set_shape(0, {heads.batch, heads.query_heads, heads.queries, heads.keys});
}

/// And its last.
void attention_values(const NodeView& node) {
  node.set_type(0, node.type(1));
  node.require_floating(0);
  for (const size_t i : {0, 1}) node.require_rank(i, 4);
  node.require_equal({0, 0}, {1, 0}, "the batch sizes");
  node.require_equal({0, 3}, {1, 2}, "the numbers of probabilities and of values");
  require_groups(node, node.size({0, 1}), node.size({1, 1}));
  node.set_shape(0, {node.size({0, 0}), node.size({0, 1}), node.size({0, 2}), node.size({1, 3})});
}

void rotary_embedding(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  node.require_same_type(0, 2);
  const Dim pairs = floor_div(rotary_sizes(node).rotated, 2);
  const Dims tokens = {node.size({0, 0}), node.size({0, node.rank(0) - 2})};
  node.require_rank(1, node.has_input(3) ? 2 : 3);
  node.require_size({1, node.rank(1) - 1}, pairs, "one for each pair that turns");
  node.require_shape(2, node.shape(1));
  if (!node.has_input(3)) return node.require_stretchable(1, {tokens[0], tokens[1], pairs});
  node.require_integer(3);
  node.require_rank(3, 2);
  node.require_stretchable(3, tokens);
}

}  // namespace

void require_groups(const NodeView& node, const Dim& query_heads, const Dim& key_heads) {
  const auto fault = [&] {
    return Fault(
        format("cannot share {} heads of keys among {} of queries", key_heads, query_heads));
  };
  node.require({at_least, key_heads, 1}, fault);
  node.require({equal, mod(query_heads, key_heads), 0}, fault);
}

void require_pairs(const NodeView& node, const Dim& rotated, const Dim& head_size) {
  const auto fault = [&] {
    return Fault(format("cannot turn {} elements, in pairs, of a head of {}", rotated, head_size),
                 {{0, node.rank(0) - 1}});
  };
  node.require({equal, mod(rotated, 2), 0}, fault);
  node.require({at_least, head_size, rotated}, fault);
}

Heads attention_heads(const NodeView& node) {
  for (const size_t i : {0, 1, 2}) node.require_floating(i);
  node.require_type_of(1, 0);
  const bool is_packed = node.rank(0) == 3;
  for (const size_t i : {0, 1, 2}) node.require_rank(i, is_packed ? 3 : 4);
  const size_t time = is_packed ? 1 : 2;
  node.require_equal({0, 0}, {2, 0}, "the batch sizes of queries and values");
  Heads heads{
      .batch = node.require_equal({0, 0}, {1, 0}, "the batch sizes of queries and keys"),
      .queries = node.size({0, time}),
      .keys = node.require_equal({1, time}, {2, time}, "the numbers of keys and of values")};
  if (is_packed) {
    heads.query_heads = node.attributes().positive("q_num_heads");
    heads.key_heads = node.attributes().positive("kv_num_heads");
    heads.key_size = node.divide({0, 2}, heads.query_heads);
    heads.value_size = node.divide({2, 2}, heads.key_heads);
    node.require_size({1, 2}, heads.key_heads * heads.key_size,
                      "heads as large as those of the queries");
  } else {
    heads.query_heads = node.size({0, 1});
    heads.key_heads = node.require_equal({1, 1}, {2, 1}, "the heads of keys and of values");
    heads.key_size = node.require_equal({0, 3}, {1, 3}, "the sizes of queries and of keys");
    heads.value_size = node.size({2, 3});
  }
  require_groups(node, heads.query_heads, heads.key_heads);
  node.require({at_least, heads.key_size, 1}, [] { return Fault("has empty queries"); });
  return heads;
}

Rotation rotary_sizes(const NodeView& node) {
  node.require_floating(0);
  if (node.rank(0) != 3) node.require_rank(0, 4);
  const Dim heads = node.rank(0) == 3 ? node.attributes().positive("num_heads") : node.size({0, 1});
  const Dim head_size = node.rank(0) == 3 ? node.divide({0, 2}, heads) : node.size({0, 3});
  const int64_t given = node.attributes().integer("rotary_embedding_dim");
  const Dim rotated = given > 0 ? given : head_size;
  require_pairs(node, rotated, head_size);
  return {heads, head_size, rotated};
}

std::vector<Rule> attention_rules() {
  return {
      {"Attention", attention},
      {"RotaryEmbedding", rotary_embedding},
      {"ai.onnx.preview.FlexAttention", flex_attention},
      {"onnxrun.Attention", fused_attention},
      {"onnxrun.AttentionScores", attention_scores},
      {"onnxrun.AttentionValues", attention_values},
      {"onnxrun.MaskedAttention", masked_attention},
  };
}

}  // namespace onnxrun
