#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> stateful_schemas() {
  return {
      {"CausalConvWithState",
       "input weight bias? past_state?",
       {choice("activation", {"none", "silu", "swish"})}},
      {"LinearAttention",
       "query key value past_state? decay? beta?",
       {"chunk_size", "kv_num_heads", "q_num_heads", real("scale", 0),
        choice("update_rule", {"gated_delta", "delta", "gated", "linear"})}},
  };
}

}  // namespace onnxrun::schemas
