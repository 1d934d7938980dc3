// The attentions of the domain com.microsoft.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

/// The length of the past in inputs `key` and `key + 1`.
Dim past_length(const NodeView& node, size_t key, const Heads& heads) {
  if (node.has_input(key) != node.has_input(key + 1))
    throw Fault::malformed("needs both past_key and past_value, or neither");
  if (!node.has_input(key)) return 0;
  for (const size_t i : {key, key + 1}) {
    node.require_type_of(i, 0);
    node.require_rank(i, 4);
    node.require_shape(i, {heads.batch, heads.key_heads, node.size({key, 2}),
                           i == key ? heads.key_size : heads.value_size});
  }
  return node.size({key, 2});
}

void set_results(const NodeView& node, const Heads& heads, const Dim& keys) {
  node.set_shape(0, {heads.batch, heads.queries, heads.query_heads * heads.value_size});
  node.set_shape(1, {heads.batch, heads.key_heads, keys, heads.key_size});
  node.set_shape(2, {heads.batch, heads.key_heads, keys, heads.value_size});
}

void require_attention_bias(const NodeView& node, size_t i, const Heads& heads, const Dim& keys) {
  if (!node.has_input(i)) return;
  node.require_type_of(i, 0);
  node.require_rank(i, 4);
  node.require_stretchable(i, {heads.batch, heads.query_heads, heads.queries, keys});
}

void require_padding_mask(const NodeView& node, const Heads& heads, const Dim& keys) {
  node.require_integer(4);
  if (node.rank(4) == 3) return node.require_shape(4, {heads.batch, heads.queries, keys});
  if (node.rank(4) != 1) {
    node.require_rank(4, 2);
    return node.require_stretchable(4, {heads.batch, keys});
  }
  const Dim& size = node.size({4, 0});
  node.require({equal, (size - heads.batch) * (size - (2 * heads.batch)), 0}, [&] {
    return Fault(format("needs an end for each of {} samples in its mask, and maybe a start, but "
                        "it has {} entries",
                        heads.batch, size),
                 {{4, 0}});
  });
}

/// With more keys than queries, ONNX Runtime would show the last query alone all of them.
void require_causal_order(const NodeView& node, const Heads& heads) {
  node.require({at_least, (heads.queries - 1) * (heads.queries - heads.keys), 0}, [&] {
    return Fault(format("is unidirectional, but has {} new keys for only {} queries", heads.keys,
                        heads.queries),
                 {{0, 1}});
  });
}

void multi_head_attention(const NodeView& node) {
  refuse_inputs(node, {8, 9});
  const Heads heads = multi_heads(node);
  const Dim keys = heads.keys + past_length(node, 6, heads);
  if (node.attributes().flag("unidirectional")) require_causal_order(node, heads);
  node.require_type_of(3, 0);
  node.require_shape(3, {heads.query_heads * ((2 * heads.key_size) + heads.value_size)});
  if (node.has_input(4)) require_padding_mask(node, heads, keys);
  require_attention_bias(node, 5, heads, keys);
  set_results(node, heads, keys);
  node.set_shape(3, {heads.batch, heads.query_heads, heads.queries, keys});
}

/// Inputs `cosines` and `cosines + 1` have a row for each position.
void require_caches(const NodeView& node, size_t cosines) {
  for (const size_t i : {cosines, cosines + 1}) {
    if (!node.has_input(i)) throw Fault::malformed(format("lacks its input {}", node.role(i)));
    node.require_type_of(i, 0);
  }
  node.require_rank(cosines, 2);
  node.require_shape(cosines + 1, node.shape(cosines));
}

void group_query_attention(const NodeView& node) {
  refuse_inputs(node, {11, 12, 13, 14, 15, 16});
  const Attributes& given = node.attributes();
  if (given.integer("smooth_softmax") == 1 || given.flag("qk_output"))
    throw Fault::unsupported("is not supported with smooth_softmax or qk_output");
  if (given.text("k_quant_type") != "NONE" || given.text("v_quant_type") != "NONE")
    throw Fault::unsupported("is not supported with a quantized cache");
  if (node.has_output(3)) throw Fault::unsupported("is not supported with the output output_qk");
  const Heads heads = query_groups(node);
  node.require_integer(5);
  node.require({equal, product(node.shape(5)), heads.batch}, [&] {
    return Fault(format("needs a length for each of {} samples in seqlens_k, but it has shape {}",
                        heads.batch, node.shape(5)));
  });
  const Dim total = node.integer(6);
  node.require({at_least, total, heads.queries}, [&] {
    return Fault(
        format("gets {} tokens, but its total_sequence_length is {}", heads.queries, total),
        {{0, 1}});
  });
  if (given.flag("do_rotary")) {
    require_caches(node, 7);
    require_pairs(node, 2 * node.size({7, 1}), heads.key_size);
  }
  node.require_integer(9);
  node.require_shape(9, {heads.batch, heads.queries});
  require_attention_bias(node, 10, heads, total);
  const int64_t window = given.integer("local_window_size");
  if (window >= 0 && !given.flag("causal"))
    throw Fault::malformed("has a local_window_size, but is not causal");
  Dim kept = total;
  if (given.flag("sliding_window_cache")) {
    refuse_inputs(node, {10});
    kept = min(total, given.positive("local_window_size"));
  }
  set_results(node, heads, max(past_length(node, 3, heads), kept));
}

void contrib_rotary_embedding(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  if (node.attributes().flag("is_packed_batching"))
    throw Fault::unsupported("is not supported with is_packed_batching");
  contrib_rotary_sizes(node);
  node.require_integer(1);
  if (node.rank(1) < 2) return node.require_single(1);
  node.require_rank(1, 2);
  node.require_size({1, 1}, node.size({0, node.rank(0) - 2}), "one for each token");
  node.require_stretchable(1, {node.size({0, 0}), node.size({1, 1})});
}

}  // namespace

Heads multi_heads(const NodeView& node) {
  node.require_floating(0);
  node.require_same_type(0, 2);
  const int64_t count = node.attributes().positive("num_heads");
  if (node.has_input(2) && !node.has_input(1)) throw Fault::malformed("has a value, but no key");
  node.require_rank(0, node.has_input(1) ? 3 : 5);
  const Dim size = node.has_input(1) ? node.divide({0, 2}, count) : node.size({0, 4});
  node.require({at_least, size, 1}, [] { return Fault("has empty queries"); });
  Heads heads{node.size({0, 0}), count, count, node.size({0, 1}), node.size({0, 1}), size, size};
  if (!node.has_input(2)) {
    const size_t packed = node.has_input(1) ? 1 : 0;
    node.require_rank(packed, 5);
    heads.keys = node.size({packed, 1});
    node.require_shape(packed, {heads.batch, heads.keys, count, packed == 0 ? 3 : 2, size});
    return heads;
  }

  const bool is_by_head = node.rank(1) == 4;
  for (const size_t i : {1, 2}) node.require_rank(i, is_by_head ? 4 : 3);
  heads.keys = node.size({1, is_by_head ? 2U : 1U});
  heads.value_size = is_by_head ? node.size({2, 3}) : node.divide({2, 2}, count);
  for (const size_t i : {1, 2}) {
    const Dim& each = i == 1 ? size : heads.value_size;
    node.require_shape(i, is_by_head ? Dims{heads.batch, count, heads.keys, each}
                                     : Dims{heads.batch, heads.keys, count * each});
  }
  return heads;
}

Heads query_groups(const NodeView& node) {
  node.require_floating(0);
  node.require_same_type(0, 2);
  node.require_rank(0, 3);
  if (node.has_input(1) != node.has_input(2))
    throw Fault::malformed("needs both key and value, or neither");
  const Dim queries = node.attributes().positive("num_heads");
  const Dim keys = node.attributes().positive("kv_num_heads");
  require_groups(node, queries, keys);
  const Dim size = node.divide({0, 2}, node.has_input(1) ? queries : queries + (2 * keys));
  node.require({at_least, size, 1}, [] { return Fault("has empty queries"); });
  // A layer that shares another's cache brings no keys of its own.
  const bool is_shared = node.has_input(1) && node.rank(1) == 3 && node.size({1, 1}) == 0;
  const Dim fresh = is_shared ? 0 : node.size({0, 1});
  for (const size_t i : {1, 2}) node.require_shape(i, {node.size({0, 0}), fresh, keys * size});
  return {node.size({0, 0}), queries, keys, node.size({0, 1}), fresh, size, size};
}

Rotation contrib_rotary_sizes(const NodeView& node) {
  node.require_floating(0);
  if (node.rank(0) != 3) node.require_rank(0, 4);
  require_caches(node, 2);
  const int64_t given = node.attributes().integer("rotary_embedding_dim");
  Rotation sizes{node.size({0, 1}), node.shape(0).back(), given};
  if (node.rank(0) == 3 && (given > 0 || node.attributes().integer("num_heads") != 0)) {
    sizes.heads = node.attributes().positive("num_heads");
    sizes.head_size = node.divide({0, 2}, sizes.heads);
  } else if (node.rank(0) == 3) {
    sizes.head_size = 2 * node.size({2, 1});
    node.require({at_least, sizes.head_size, 1},
                 [] { return Fault("has empty caches", {{2, 1}}); });
    sizes.heads = node.divide({0, 2}, sizes.head_size);
  }
  if (given <= 0) sizes.rotated = sizes.head_size;
  require_pairs(node, sizes.rotated, sizes.head_size);
  // ONNX Runtime takes wider caches too, but then reads across their rows.
  node.require_size({2, 1}, floor_div(sizes.rotated, 2), "one for each pair that turns");
  return sizes;
}

std::vector<Rule> contrib_attention_rules() {
  return {
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding},
  };
}

}  // namespace onnxrun
