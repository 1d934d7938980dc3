// The operators that graph/onnx/compound.cpp and contrib.cpp replace with others.
#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> compound_schemas() {
  using enum Trait;
  const AttributeList attention = {flag("do_rotary"), "mask_filter_value",
                                   "num_heads",       flag("past_present_share_buffer"),
                                   "scale",           "unidirectional"};
  const AttributeSchema epsilon = real("epsilon", 1e-12F);
  const AttributeSchema named_activation = choice(
      "activation", {"Identity", "Relu", "LeakyRelu", "Clip", "Elu", "HardSigmoid", "Selu",
                     "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu", "HardSwish"});
  constexpr std::string_view unary = "X X_scale X_zero_point? Y_scale Y_zero_point?";
  constexpr std::string_view binary =
      "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?";
  std::vector<Schema> all = {
      {"Affine", "X", {real("alpha", 1), real("beta", 0)}},
      {"Crop", "input", {"border", "scale"}},
      since(29, {"GeGLU", "A B", {choice("approximate", {"none", "tanh"})}}),
      {"ImageScaler", "input", {"bias", real("scale", 1)}},
      since(28, {"SwiGLU", "A B", {real("alpha", 1)}}),
      {"SimplifiedLayerNormalization", "X scale", {}, any_attribute},
      {"com.microsoft.Attention", "input weights bias? mask_index? past? attention_bias?",
       with(attention, {"qkv_hidden_sizes", "rotary_embedding_dim"})},
      {"com.microsoft.BiasGelu", "A B"},
      {"com.microsoft.CDist", "A B", {choice("metric", {"sqeuclidean", "euclidean"})}},
      {"com.microsoft.DequantizeLinear", "x scale zero_point?", {"axis"}},
      {"com.microsoft.DynamicQuantizeLSTM",
       "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point",
       {"activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size",
        "input_forget"}},
      {"com.microsoft.DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?"},
      {"com.microsoft.EmbedLayerNormalization",
       "input_ids segment_ids? words positions segments? gamma beta mask? position_ids?",
       {epsilon, "mask_index_type"}},
      {"com.microsoft.FastGelu", "X bias?"},
      {"com.microsoft.FusedConv", "X W B? Z?",
       with_filters({named_activation, "activation_params"})},
      {"com.microsoft.FusedGemm",
       "A B C?",
       {named_activation, "activation_alpha", "activation_beta", "activation_gamma", "alpha",
        "beta", "transA", "transB"}},
      {"com.microsoft.GatedRMSNorm",
       "X scale gate",
       {choice("activation", {"silu", "swish", "sigmoid"}), real("epsilon", 1e-5F)}},
      {"com.microsoft.Gelu", "X"},
      {"com.microsoft.GridSample", "X grid", {"align_corners", "mode", "padding_mode"}},
      {"com.microsoft.LinearAttentionGate", "a dt_bias decay_scale b?"},
      {"com.microsoft.MRotaryEmbedding",
       "input position_ids cos_cache sin_cache",
       {"interleaved", flag("is_packed_batching"), integer("mrope_layout", 0), "mrope_section",
        "num_heads", "rotary_embedding_dim", real("scale", 1)}},
      {"com.microsoft.QAttention",
       "input weight bias input_scale weight_scale mask_index? input_zero_point? "
       "weight_zero_point? past?",
       attention},
      {"com.microsoft.QEmbedLayerNormalization",
       "input_ids segment_ids? words positions segments? gamma beta mask? "
       "scales_and_zero_points?...",
       {epsilon}},
      {"com.microsoft.QGemm",
       "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?",
       {real("alpha", 1), flag("transA"), flag("transB")}},
      {"com.microsoft.QLinearAdd", binary},
      {"com.microsoft.QLinearAveragePool", unary,
       with_window({"ceil_mode", flag("channels_last"), "count_include_pad"})},
      {"com.microsoft.QLinearConcat", "Y_scale Y_zero_point inputs...", {"axis"}},
      {"com.microsoft.QLinearGlobalAveragePool", unary, {flag("channels_last")}},
      {"com.microsoft.QLinearLeakyRelu", unary, {"alpha"}},
      {"com.microsoft.QLinearMul", binary},
      {"com.microsoft.QLinearReduceMean",
       unary,
       {"axes", "keepdims", implied("opset", int64_t{13})}},
      {"com.microsoft.QLinearSigmoid", unary},
      {"com.microsoft.QLinearSoftmax", unary, {integer("axis", -1), "opset"}},
      {"com.microsoft.QLinearWhere",
       "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point"},
      {"com.microsoft.QuantizeLinear", "x scale zero_point?", {"axis"}},
      {"com.microsoft.QuickGelu", "X", {real("alpha", 1.702F)}},
      {"com.microsoft.SimplifiedLayerNormalization", "X scale", {}, any_attribute},
      {"com.microsoft.SkipLayerNormalization", "input skip gamma beta? bias?", {epsilon}},
      {"com.microsoft.SkipSimplifiedLayerNormalization", "input skip gamma bias?", {epsilon}},
      {"com.microsoft.Trilu", "X k?", {"upper"}},
  };
  for (Schema& schema : all) schema.traits = schema.traits | compound;
  return all;
}

}  // namespace onnxrun::schemas
