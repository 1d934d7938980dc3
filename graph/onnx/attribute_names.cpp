#include "graph/onnx/attribute_names.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <ranges>
#include <span>

#include "graph/core/fault.h"
#include "graph/core/text.h"

namespace onnxrun {
namespace {

/// Operators, and their attributes with the opsets that have them, as in "2<=pads<11".
/// libonnx knows this too, but waking its registry would add 20 ms and 7 MB to every process.
struct Row {
  std::string_view operators;
  std::string_view attributes;
};

// LayerNormalization and its simplified form are absent, since their schemas allow any attribute.
constexpr auto standard_rows = std::to_array<Row>({
    {"Abs Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos "
     "Cosh Det DynamicQuantizeLinear Erf Exp Expand Floor GlobalAveragePool GlobalMaxPool "
     "GreaterOrEqual HardSwish Identity IsNaN LessOrEqual Log MatMul MatMulInteger Max Mean Min "
     "Mish Neg NonZero Not OptionalGetElement OptionalHasElement PRelu QLinearMatMul Reciprocal "
     "Relu Round SequenceAt SequenceConstruct SequenceErase SequenceInsert SequenceLength Sigmoid "
     "Sign Sin Sinh Size Softplus Softsign Sqrt StringConcat Sum Tan Tanh Tile Where",
     ""},
    {"Add And Div Equal Greater Less Mul Or Pow Sub Xor", "axis<7 broadcast<7"},
    {"AffineGrid", "align_corners"},
    {"ArgMax ArgMin", "axis keepdims 12<=select_last_index"},
    {"Attention",
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
    {"AveragePool",
     "auto_pad 10<=ceil_mode 7<=count_include_pad 19<=dilations kernel_shape pads strides"},
    {"BatchNormalization", "epsilon is_test<7 momentum spatial<9 14<=training_mode"},
    {"Bernoulli", "dtype seed"},
    {"BitCast", "to"},
    {"BitShift", "direction"},
    {"BlackmanWindow HammingWindow HannWindow", "output_datatype periodic"},
    {"Cast", "24<=round_mode 19<=saturate to"},
    {"CastLike", "24<=round_mode 19<=saturate"},
    {"CausalConvWithState", "activation"},
    {"Celu Elu LeakyRelu Swish ThresholdedRelu", "alpha"},
    {"CenterCropPad MeanVarianceNormalization", "axes"},
    {"Clip", "max<11 min<11"},
    {"Col2Im", "dilations pads strides"},
    {"Compress Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Scatter Softmax",
     "axis"},
    {"ConcatFromSequence", "axis new_axis"},
    {"ConstantOfShape", "value"},
    {"Conv ConvInteger QLinearConv", "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose",
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumProd CumSum", "exclusive reverse"},
    {"DFT", "axis<20 inverse onesided"},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace", "blocksize 11<=mode"},
    {"DequantizeLinear", "13<=axis 21<=block_size 23<=output_dtype"},
    {"Dropout", "is_test<7 ratio<12 12<=seed"},
    {"Einsum", "equation"},
    {"EyeLike", "dtype k"},
    {"GRU",
     "activation_alpha activation_beta activations clip direction hidden_size 14<=layout "
     "3<=linear_before_reset output_sequence<7"},
    {"GatherND", "12<=batch_dims"},
    {"Gelu", "approximate"},
    {"Gemm", "alpha beta broadcast<7 transA transB"},
    {"GlobalLpPool", "p"},
    {"GridSample", "align_corners mode padding_mode"},
    {"GroupNormalization", "epsilon num_groups 21<=stash_type"},
    {"HardSigmoid", "alpha beta"},
    {"If", "else_branch then_branch"},
    {"InstanceNormalization", "epsilon"},
    {"IsInf", "detect_negative detect_positive"},
    {"LRN", "alpha beta bias size"},
    {"LSTM",
     "activation_alpha activation_beta activations clip direction hidden_size input_forget "
     "14<=layout output_sequence<7"},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"Loop SequenceMap", "body"},
    {"LpNormalization", "axis p"},
    {"LpPool", "auto_pad 18<=ceil_mode 18<=dilations kernel_shape p pads strides"},
    {"MaxPool", "auto_pad 10<=ceil_mode 10<=dilations kernel_shape pads 8<=storage_order strides"},
    {"MaxRoiPool", "pooled_shape spatial_scale"},
    {"MaxUnpool", "kernel_shape pads strides"},
    {"MelWeightMatrix", "output_datatype"},
    {"Mod", "fmod"},
    {"Multinomial", "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "ignore_index reduction"},
    {"NonMaxSuppression", "center_point_box"},
    {"Optional", "type"},
    {"Pad", "mode paddings<2 2<=pads<11 value<11"},
    {"QuantizeLinear", "13<=axis 21<=block_size 21<=output_dtype 23<=precision 19<=saturate"},
    {"RMSNormalization", "axis epsilon stash_type"},
    {"RNN",
     "activation_alpha activation_beta activations clip direction hidden_size 14<=layout "
     "output_sequence<7"},
    {"RandomNormal", "dtype mean scale seed shape"},
    {"RandomNormalLike", "dtype mean scale seed"},
    {"RandomUniform", "dtype high low seed shape"},
    {"RandomUniformLike", "dtype high low seed"},
    {"Range", "27<=stash_type"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare",
     "axes<18 keepdims 18<=noop_with_empty_axes"},
    {"ReduceSum", "axes<13 keepdims 13<=noop_with_empty_axes"},
    {"RegexFullMatch", "pattern"},
    {"Reshape", "14<=allowzero shape<5"},
    {"Resize",
     "18<=antialias 18<=axes 11<=coordinate_transformation_mode 11<=cubic_coeff_a "
     "11<=exclude_outside 11<=extrapolation_value 18<=keep_aspect_ratio_policy mode "
     "11<=nearest_mode"},
    {"ReverseSequence", "batch_axis time_axis"},
    {"RoiAlign",
     "16<=coordinate_transformation_mode mode output_height output_width sampling_ratio "
     "spatial_scale"},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
    {"STFT", "onesided"},
    {"Scan",
     "body directions<9 num_scan_inputs 9<=scan_input_axes 9<=scan_input_directions "
     "9<=scan_output_axes 9<=scan_output_directions"},
    {"ScatterElements", "axis 16<=reduction"},
    {"ScatterND", "16<=reduction"},
    {"Selu", "alpha gamma"},
    {"SequenceEmpty", "dtype"},
    {"Shape", "15<=end 15<=start"},
    {"Shrink", "bias lambd"},
    {"Slice", "axes<10 ends<10 starts<10"},
    {"SpaceToDepth", "blocksize"},
    {"Split", "axis 18<=num_outputs split<13"},
    {"SplitToSequence", "axis keepdims"},
    {"Squeeze Unsqueeze", "axes<13"},
    {"StringNormalizer", "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", "delimiter maxsplit"},
    {"TensorScatter", "axis mode"},
    {"TfIdfVectorizer",
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "pool_strings weights"},
    {"TopK", "axis k<10 11<=largest 11<=sorted"},
    {"Transpose", "perm"},
    {"Trilu", "upper"},
    {"Unique", "axis sorted"},
    {"Upsample", "height_scale<7 mode 7<=scales<9 width_scale<7"},
});

constexpr auto preview_rows = std::to_array<Row>({
    {"FlexAttention", "prob_mod scale score_mod softmax_precision"},
});

constexpr auto contrib_rows = std::to_array<Row>({
    {"Attention",
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"BiasGelu DynamicQuantizeMatMul FastGelu Gelu MatMulIntegerToFloat QLinearAdd QLinearMul "
     "QLinearSigmoid QLinearWhere",
     ""},
    {"DequantizeLinear QLinearConcat QuantizeLinear", "axis"},
    {"DynamicQuantizeLSTM",
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"EmbedLayerNormalization", "epsilon mask_index_type"},
    {"FusedConv",
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"FusedGemm",
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"FusedMatMul", "alpha transA transB transBatchA transBatchB"},
    {"GatherBlockQuantized", "bits block_size gather_axis quantize_axis"},
    {"GroupQueryAttention",
     "do_rotary k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads qk_output "
     "rotary_interleaved scale smooth_softmax softcap v_quant_type"},
    {"MatMulNBits", "K N accuracy_level bits block_size"},
    {"MultiHeadAttention", "mask_filter_value num_heads scale unidirectional"},
    {"QAttention",
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"QEmbedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization", "epsilon"},
    {"QGemm", "alpha transA transB"},
    {"QLinearAveragePool",
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"QLinearGlobalAveragePool", "channels_last"},
    {"QLinearLeakyRelu QuickGelu", "alpha"},
    {"QLinearReduceMean", "axes keepdims"},
    {"QLinearSoftmax", "axis opset"},
    {"RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
});

struct Allowed {
  std::string_view name;
  int64_t since = INT64_MIN;
  int64_t until = INT64_MAX;

  bool holds_in(int64_t opset) const { return since <= opset && opset < until; }
};

auto words(std::string_view text) {
  return std::views::split(text, ' ') | std::views::transform([](const auto& word) {
           return std::string_view(word.begin(), word.end());
         });
}

Allowed parse(std::string_view word) {
  Allowed allowed;
  if (const size_t at = word.find("<="); at != std::string_view::npos) {
    std::from_chars(word.begin(), word.begin() + at, allowed.since);
    word.remove_prefix(at + 2);
  }
  allowed.name = word.substr(0, word.find('<'));
  if (allowed.name != word)
    std::from_chars(word.begin() + allowed.name.size() + 1, word.end(), allowed.until);
  return allowed;
}

/// Null if the operator is not in the tables.
const std::vector<Allowed>* allowed_in(const Node& node) {
  using Key = std::pair<std::string_view, std::string_view>;
  static const auto all = [] {
    std::map<Key, std::vector<Allowed>> lists;
    const auto add = [&](std::string_view domain, std::span<const Row> rows) {
      for (const Row& row : rows) {
        std::vector<Allowed> list;
        for (const std::string_view word : words(row.attributes)) list.push_back(parse(word));
        for (const std::string_view op : words(row.operators)) lists[{domain, op}] = list;
      }
    };
    add("", standard_rows);
    add("ai.onnx.preview", preview_rows);
    add("com.microsoft", contrib_rows);
    return lists;
  }();
  const auto found = all.find({node.domain, node.op});
  return found != all.end() ? &found->second : nullptr;
}

/// Tools may keep notes under "__", and the first opsets had a hint for reusing memory.
bool is_without_meaning(std::string_view name) {
  return name.starts_with("__") || name == "consumed_inputs";
}

}  // namespace

void check_attribute_name(const Node& node, std::string_view name) {
  const std::vector<Allowed>* allowed = allowed_in(node);
  if (allowed == nullptr || is_without_meaning(name)) return;
  const auto found = std::ranges::find(*allowed, name, &Allowed::name);
  if (found == allowed->end()) {
    std::vector<std::string> names;
    for (const Allowed& each : *allowed) {
      if (each.holds_in(node.opset)) names.emplace_back(each.name);
    }
    throw Fault::malformed(format("takes no attribute {}; {}", quote(name), suggest(name, names)));
  }
  if (found->holds_in(node.opset)) return;
  throw Fault::malformed(format(
      "takes the attribute {} only {}, but the model has opset {}; a model's opset changes by "
      "exporting it again, not by editing the number",
      quote(name),
      node.opset < found->since ? format("from opset {} on", found->since)
                                : format("before opset {}", found->until),
      node.opset));
}

}  // namespace onnxrun
