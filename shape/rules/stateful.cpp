// Layers of language models that carry a state of fixed size from token to token.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

/// A gate of a LinearAttention, whose last axis has one of two sizes.
void require_gate(const NodeView& node, size_t i, bool is_used, const Dim& heads,
                  const Dim& other_size) {
  if (node.has_input(i) != is_used)
    throw Fault::malformed(
        format("{} {} for its update_rule", is_used ? "needs" : "takes no", node.role(i)));
  if (!is_used) return;
  node.require_type_of(i, 0);
  node.require_rank(i, 3);
  const bool is_per_head = !provably_different(node.size({i, 2}), heads);
  if (is_per_head && node.size({i, 2}) != heads) throw Undetermined();
  node.require_shape(i, {node.size({0, 0}), node.size({0, 1}), is_per_head ? heads : other_size});
}

void linear_attention(const NodeView& node) {
  refuse_attributes(node, {"state_window"});
  for (const size_t i : {1, 2}) node.set_type(i, node.type(node.has_input(3) ? 3 : 0));
  const RecurrentHeads heads = recurrent_heads(node);
  const Dim& batch = node.size({0, 0});
  const Dim& times = node.size({0, 1});
  const Dims state = {batch, heads.states, heads.key_size, heads.value_size};
  node.set_shape(0, {batch, times, heads.outputs() * heads.value_size});
  node.set_shape(1, state);
  node.set_shape(2, {batch, times, heads.states, heads.key_size, heads.value_size});
  node.require_floating(3);
  node.require_shape(3, state);
  const std::string_view rule = node.attributes().text("update_rule");
  require_gate(node, 4, rule.starts_with("gated"), heads.states, heads.states * heads.key_size);
  require_gate(node, 5, rule.ends_with("delta"), heads.states, 1);
}

void causal_conv(const NodeView& node) {
  refuse_attributes(
      node, {"channels_last", "input_channel_offset", "input_channels", "ndim",
             "state_channels_last", "state_length", "state_update_capacity", "state_window"});
  node.require_floating(0);
  node.require_same_type();
  for (const size_t i : {0, 1}) node.require_rank(i, 3);
  const Dim& channels = node.size({0, 1});
  const Dim& taps = node.size({1, 2});
  node.require({at_least, taps, 1}, [] { return Fault("has an empty kernel"); });
  node.require_shape(1, {channels, 1, taps});
  node.require_shape(2, {channels});
  const Dims state = {node.size({0, 0}), channels,
                      (taps - 1) * node.attributes().positive("dilation")};
  node.require_shape(3, state);
  node.set_shape(0, node.shape(0));
  node.set_shape(1, state);
}

}  // namespace

RecurrentHeads recurrent_heads(const NodeView& node) {
  for (const size_t i : {0, 1, 2}) {
    node.require_floating(i);
    node.require_rank(i, 3);
    node.require_equal({0, 0}, {i, 0}, "the batch sizes");
    node.require_equal({0, 1}, {i, 1}, "the lengths");
  }
  node.require_type_of(1, 0);
  const Attributes& given = node.attributes();
  const int64_t queries = given.positive("q_num_heads");
  const int64_t stated = given.positive("kv_num_heads");
  const int64_t states = given.flag("v_num_heads") ? given.positive("v_num_heads") : stated;
  const Dim key_size = node.divide({0, 2}, queries);
  node.require({at_least, key_size, 1}, [] { return Fault("has empty queries"); });
  // ONNX Runtime's counts the values in kv_num_heads, and may have fewer keys.
  const bool is_standard = node.node().domain.empty();
  if (is_standard)
    node.require_size({1, 2}, stated * key_size, "heads as large as those of the queries");
  const Dim keys = is_standard ? stated : node.divide({1, 2}, key_size);
  require_groups(node, states, keys);
  require_groups(node, is_standard ? queries : std::max(queries, states),
                 is_standard ? stated : std::min(queries, states));
  if (states != stated) require_groups(node, stated, queries);
  return {queries, keys, states, key_size, node.divide({2, 2}, states)};
}

std::vector<Rule> stateful_rules() {
  return {
      {"CausalConvWithState", causal_conv},
      {"LinearAttention", linear_attention},
      {"com.microsoft.CausalConvWithState", causal_conv},
      {"com.microsoft.LinearAttention", linear_attention},
  };
}

}  // namespace onnxrun
