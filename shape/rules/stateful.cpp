// Layers of language models that carry a state of fixed size from token to token.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

/// A gate of a LinearAttention, whose last axis has one of two sizes.
void require_gate(const NodeView& node, size_t i, bool is_used, const Heads& heads,
                  const Dim& other_size) {
  if (node.has_input(i) != is_used)
    throw Fault::malformed(
        format("{} {} for its update_rule", is_used ? "needs" : "takes no", node.role(i)));
  if (!is_used) return;
  node.require_type_of(i, 0);
  node.require_rank(i, 3);
  const bool is_per_head = !provably_different(node.size({i, 2}), heads.key_heads);
  if (is_per_head && node.size({i, 2}) != heads.key_heads) throw Undetermined();
  node.require_shape(i, {heads.batch, heads.queries, is_per_head ? heads.key_heads : other_size});
}

void linear_attention(const NodeView& node) {
  if (node.has_input(3)) node.set_type(1, node.type(3));
  node.require_rank(0, 3);
  const Heads heads = attention_heads(node);
  node.require_equal({0, 1}, {1, 1}, "the lengths of query and key");
  const Dims state = {heads.batch, heads.key_heads, heads.key_size, heads.value_size};
  node.set_shape(0, {heads.batch, heads.queries, heads.query_heads * heads.value_size});
  node.set_shape(1, state);
  node.require_floating(3);
  node.require_shape(3, state);
  const std::string_view rule = node.attributes().text("update_rule");
  require_gate(node, 4, rule.starts_with("gated"), heads, node.size({1, 2}));
  require_gate(node, 5, rule.ends_with("delta"), heads, 1);
}

void causal_conv(const NodeView& node) {
  node.require_floating(0);
  node.require_same_type();
  for (const size_t i : {0, 1}) node.require_rank(i, 3);
  const Dim& channels = node.size({0, 1});
  const Dim& taps = node.size({1, 2});
  node.require({at_least, taps, 1}, [] { return Fault("has an empty kernel"); });
  node.require_shape(1, {channels, 1, taps});
  node.require_shape(2, {channels});
  const Dims state = {node.size({0, 0}), channels, taps - 1};
  node.require_shape(3, state);
  node.set_shape(0, node.shape(0));
  node.set_shape(1, state);
}

}  // namespace

std::vector<Rule> stateful_rules() {
  return {
      {"CausalConvWithState", causal_conv},
      {"LinearAttention", linear_attention},
  };
}

}  // namespace onnxrun
