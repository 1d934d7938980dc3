#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> contrib_attention_schemas() {
  return {
      {"com.microsoft.GroupQueryAttention",
       "query key? value? past_key? past_value? seqlens_k $total_sequence_length cos_cache? "
       "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? "
       "q_norm_weight? k_norm_weight? query_seqlens?",
       {flag("causal", true), flag("do_rotary"), "k_norm_epsilon", "q_norm_epsilon",
        "qk_norm_epsilon", flag("sliding_window_cache"), text("k_quant_type", "NONE"),
        "kv_cache_bit_width", "kv_num_heads", integer("local_window_size", -1), "num_heads",
        flag("qk_output"), flag("rotary_interleaved"), "scale", integer("smooth_softmax", -1),
        real("softcap", 0), text("v_quant_type", "NONE")}},
      {"com.microsoft.MultiHeadAttention",
       "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
       "past_sequence_length? cache_indirection?",
       {real("mask_filter_value", -10000), "num_heads", "scale", flag("unidirectional")}},
      {"com.microsoft.RotaryEmbedding",
       "input position_ids cos_cache sin_cache",
       {flag("interleaved"), flag("is_packed_batching"), integer("num_heads", 0),
        integer("rotary_embedding_dim", 0), "scale"}},
  };
}

}  // namespace onnxrun::schemas
