#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> attention_schemas() {
  using enum Trait;
  return {
      {"Attention",
       "Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen?",
       {flag("is_causal"), "kv_num_heads", "q_num_heads", integer("qk_matmul_output_mode", 0),
        "scale", real("softcap", 0), "softmax_precision", integer("left_window_size", -1).since(25),
        integer("right_window_size", -1).since(25),
        implied("broadcasts_mask_over_keys").before(24)},
       widens},
      {"RotaryEmbedding",
       "X cos_cache sin_cache position_ids?",
       {flag("interleaved"), "num_heads", integer("rotary_embedding_dim", 0)}},
      {"ai.onnx.preview.FlexAttention",
       "Q K V",
       {"prob_mod", "scale", "score_mod", "softmax_precision"}},
      {"onnxrun.Attention", "Q K V mask?", {"repeats", real("scale", 1), flag("zeroes_nan")}},
      {"onnxrun.AttentionScores", "Q K V", {"scale", "softmax_precision"}},
      {"onnxrun.AttentionValues", "probabilities V"},
      // Its scores pass through Reshapes, biases and masks. Each shape is theirs as they reach a
      // step: the product with V, the Softmax, or a term.
      {"onnxrun.MaskedAttention",
       "Q K V $weights_shape $softmax_shape a? $a_shape? b? $b_shape? c? $c_shape? d? $d_shape?",
       {"fills", "fills_where", real("scale", 1), flag("zeroes_nan")}},
  };
}

}  // namespace onnxrun::schemas
