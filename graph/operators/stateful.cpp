#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> stateful_schemas() {
  constexpr std::string_view convolution = "input weight bias? past_state?";
  constexpr std::string_view attention = "query key value past_state? decay? beta?";
  const AttributeSchema activation = choice("activation", {"none", "silu", "swish"});
  const AttributeList recurrence = {
      "chunk_size", "kv_num_heads", "q_num_heads", real("scale", 0),
      choice("update_rule", {"gated_delta", "delta", "gated", "linear"})};
  return {
      {"CausalConvWithState", convolution, {activation, integer("dilation", 1).since(29)}},
      {"LinearAttention", attention, with(recurrence, {integer("v_num_heads", 0).since(29)})},
      {"com.microsoft.CausalConvWithState",
       convolution,
       {activation, flag("channels_last"), integer("dilation", 1), flag("input_channel_offset"),
        flag("input_channels"), integer("ndim", 1), integer("state_channels_last", -1),
        flag("state_length"), flag("state_update_capacity"), flag("state_window")}},
      {"com.microsoft.LinearAttention", attention, with(recurrence, {flag("state_window")})},
  };
}

}  // namespace onnxrun::schemas
