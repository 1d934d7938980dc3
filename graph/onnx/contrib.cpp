// Those of ONNX Runtime's own operators that are compound.
#include <algorithm>
#include <array>
#include <ranges>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/onnx/compound.h"

namespace onnxrun {
namespace {

using Settings = Parts::Settings;

ValueId plus(Parts& parts, ValueId x, size_t optional) {
  return parts.has(optional) ? parts.add("Add", {x, parts.input(optional)}) : x;
}

void gelu(Parts& parts) { parts.give(0, parts.add("Gelu", {plus(parts, parts.input(0), 1)})); }

void fast_gelu(Parts& parts) {
  parts.give(0, parts.add("Gelu", {plus(parts, parts.input(0), 1)}, {{"approximate", "tanh"}}));
}

void quick_gelu(Parts& parts) {
  parts.give(0, parts.add("Swish", {parts.input(0)}, {{"alpha", parts.given().real("alpha")}}));
}

/// The node that a FusedConv or a FusedGemm names.
void activate(Parts& parts, ValueId x, const Settings& settings) {
  const std::string_view op = parts.given().text("activation");
  std::vector<ValueId> inputs = {x};
  for (size_t i = 0; op == "Clip" && i < settings.size(); ++i)
    inputs.push_back(parts.number(std::get<float>(settings[i].second), x));
  parts.give(0, parts.add(op, inputs, settings));
}

void fused_conv(Parts& parts) {
  const ValueId y =
      parts.add("Conv", {parts.input(0), parts.input(1), parts.input(2)}, parts.given().all());
  const auto* values = parts.given().find<std::vector<float>>("activation_params");
  Settings settings;
  for (size_t i = 0; values != nullptr && i < std::min<size_t>(values->size(), 2); ++i)
    settings.emplace_back(i == 0 ? "alpha" : "beta", (*values)[i]);
  activate(parts, plus(parts, y, 3), settings);
}

void fused_gemm(Parts& parts) {
  Settings settings;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto* value = parts.given().find<float>("activation_" + name))
      settings.emplace_back(name, *value);
  }
  activate(parts, parts.add("Gemm", parts.whole().inputs, parts.given().all()), settings);
}

void simplified_normalization(Parts& parts) {
  parts.give(0, parts.add("RMSNormalization", parts.whole().inputs, parts.given().all()));
}

Settings epsilon_of(const Parts& parts) { return {{"epsilon", parts.given().real("epsilon")}}; }

/// The mean and the inverse deviation of each row. They get nodes of their own, which cost nothing
/// if nothing reads them.
void give_statistics(Parts& parts, ValueId sum, bool centres) {
  if (parts.whole().output(1) == no_value && parts.whole().output(2) == no_value) return;
  const auto mean_of = [&](ValueId x) {
    return parts.add("ReduceMean", {x, parts.integers({-1})});
  };
  const ValueId x = parts.cast(sum, DType::float32);
  const ValueId mean = mean_of(centres ? x : parts.add("Sub", {x, x}));
  const ValueId centred = parts.add("Sub", {x, mean});
  const ValueId epsilon = parts.number(std::get<float>(epsilon_of(parts)[0].second), x);
  const ValueId variance =
      parts.add("Add", {mean_of(parts.add("Mul", {centred, centred})), epsilon});
  parts.give(1, mean);
  parts.give(2, parts.add("Reciprocal", {parts.add("Sqrt", {variance})}));
}

template <bool centres>
void skip_normalization(Parts& parts) {
  const ValueId sum =
      parts.add("Add", {plus(parts, parts.input(0), centres ? 4 : 3), parts.input(1)});
  parts.give(0, centres ? parts.add("LayerNormalization", {sum, parts.input(2), parts.input(3)},
                                    epsilon_of(parts))
                        : parts.add("RMSNormalization", {sum, parts.input(2)}, epsilon_of(parts)));
  give_statistics(parts, sum, centres);
  parts.give(3, sum);
}

/// In the quantized form, the scales of inputs 2 to 6 begin at 8, and their zero points at 13.
template <bool is_quantized>
void embed_normalization(Parts& parts) {
  const auto real = [&](ValueId x, size_t i) {
    return is_quantized
               ? parts.add("DequantizeLinear", {x, parts.input(i + 6), parts.input(i + 11)})
               : x;
  };
  const auto look_up = [&](size_t table, ValueId ids) {
    return real(parts.add("Gather", {parts.input(table), ids}), table);
  };
  const ValueId ids = parts.input(0);
  const ValueId length = parts.add("Gather", {parts.add("Shape", {ids}), parts.integer(1)});
  const ValueId positions = !is_quantized && parts.has(8)
                                ? parts.input(8)
                                : parts.add("Range", {parts.integer(0), length, parts.integer(1)});
  ValueId sum = parts.add("Add", {look_up(2, ids), look_up(3, positions)});
  if (parts.has(1)) sum = parts.add("Add", {sum, look_up(4, parts.input(1))});
  parts.give(
      0, parts.add("LayerNormalization", {sum, real(parts.input(5), 5), real(parts.input(6), 6)},
                   epsilon_of(parts)));

  const ValueId mask = parts.has(7) ? parts.input(7) : parts.add("Sub", {ids, ids});
  const ValueId ones =
      parts.add("CastLike", {parts.add("Equal", {mask, parts.number(1, mask)}), mask});
  parts.give(1, parts.add("ReduceSum", {ones, parts.integers({1})}, {{"keepdims", int64_t{0}}}));
  parts.give(2, sum);
}

/// `projected` has the queries, the keys and the values side by side. `past` stacks the last two.
void attend(Parts& parts, ValueId projected, ValueId mask, ValueId past, ValueId bias) {
  if (parts.given().flag("do_rotary") || parts.given().flag("past_present_share_buffer"))
    throw Fault::unsupported("is not supported with do_rotary or past_present_share_buffer");
  const std::vector<ValueId> qkv = {parts.new_value("query"), parts.new_value("key"),
                                    parts.new_value("value")};
  if (const auto* sizes = parts.given().find<std::vector<int64_t>>("qkv_hidden_sizes")) {
    parts.add_node("Split", {projected, parts.integers(*sizes)}, qkv, {{"axis", int64_t{2}}});
  } else {
    parts.add_node("Split", {projected}, qkv, {{"axis", int64_t{2}}, {"num_outputs", int64_t{3}}});
  }

  std::vector<ValueId> inputs = {qkv[0], qkv[1], qkv[2], no_value, mask, bias};
  std::vector<ValueId> outputs = {parts.new_value("output")};
  const bool has_present = parts.whole().output(1) != no_value;
  for (const int64_t i : {0, 1}) {
    if (past != no_value) inputs.push_back(parts.add("Gather", {past, parts.integer(i)}));
    if (has_present) outputs.push_back(parts.new_value("present"));
  }
  parts.add_node("com.microsoft.MultiHeadAttention", inputs, outputs, parts.given().all());
  parts.give(0, outputs[0]);
  if (!has_present) return;
  const auto stackable = [&](size_t i) {
    return parts.add("Unsqueeze", {outputs[i], parts.integers({0})});
  };
  parts.give(1, parts.add("Concat", {stackable(1), stackable(2)}, {{"axis", int64_t{0}}}));
}

void attention(Parts& parts) {
  const ValueId projected = plus(parts, parts.add("MatMul", {parts.input(0), parts.input(1)}), 2);
  attend(parts, projected, parts.input(3), parts.input(4), parts.input(5));
}

constexpr std::string_view integer_matmul = "com.microsoft.MatMulIntegerToFloat";

void quantized_attention(Parts& parts) {
  std::vector<ValueId> inputs;
  for (const size_t i : {0, 1, 3, 4, 6, 7, 2}) inputs.push_back(parts.input(i));
  attend(parts, parts.add(integer_matmul, inputs), parts.input(5), parts.input(8), no_value);
}

void dynamic_quantize_matmul(Parts& parts) {
  const std::vector<ValueId> a = {parts.new_value("quantized"), parts.new_value("scale"),
                                  parts.new_value("zero_point")};
  parts.add_node("DynamicQuantizeLinear", {parts.input(0)}, a);
  parts.give(0, parts.add(integer_matmul, {a[0], parts.input(1), a[1], parts.input(2), a[2],
                                           parts.input(3), parts.input(4)}));
}

/// Its weights are [directions, inputs, gates], with a scale for each direction or for each gate
/// too.
void dynamic_quantize_lstm(Parts& parts) {
  std::vector<ValueId> inputs(parts.whole().inputs.begin(), parts.whole().inputs.begin() + 8);
  for (const size_t i : {1, 2}) {
    const ValueId directions = parts.add("Shape", {inputs[i]}, {{"end", int64_t{1}}});
    const ValueId shape =
        parts.add("Concat", {directions, parts.integers({1, -1})}, {{"axis", int64_t{0}}});
    const auto real = [&](ValueId x) { return parts.add("CastLike", {x, parts.input(8)}); };
    const auto parameter = [&](size_t input) {
      return parts.add("Reshape", {real(parts.input(input)), shape});
    };
    const ValueId centred = parts.add("Sub", {real(inputs[i]), parameter(7 + (2 * i))});
    inputs[i] = parts.add("Transpose", {parts.add("Mul", {centred, parameter(6 + (2 * i))})},
                          {{"perm", Shape{0, 2, 1}}});
  }
  parts.add_node("LSTM", inputs, parts.whole().outputs, parts.given().all());
}

/// Of the inputs from `first` on: data, scale and zero point.
ValueId dequantized(Parts& parts, size_t first, int64_t axis = 1) {
  return parts.add("DequantizeLinear",
                   {parts.input(first), parts.input(first + 1), parts.input(first + 2)},
                   {{"axis", axis}});
}

/// Without a zero point, the result has the type of input 0.
void give_quantized(Parts& parts, ValueId x, size_t scale) {
  const ValueId zero_point =
      parts.has(scale + 1) ? parts.input(scale + 1) : parts.number(0, parts.input(0));
  parts.give(0, parts.add("QuantizeLinear", {x, parts.input(scale), zero_point}));
}

/// QLinearX is X on real numbers.
template <size_t operands>
void quantized(Parts& parts) {
  if (parts.given().flag("channels_last"))
    throw Fault::unsupported("is not supported with channels_last");
  std::vector<ValueId> inputs;
  for (size_t i = 0; i < operands; ++i) inputs.push_back(dequantized(parts, 3 * i));
  Node& real = parts.add_node(parts.whole().op.substr(std::string_view("QLinear").size()), inputs,
                              {parts.new_value("real")}, parts.given().all());
  if (const auto* opset = parts.given().find<int64_t>("opset"))
    real.set_operator(std::string(real.op), *opset);
  if (const auto* axis = parts.given().find<int64_t>("axis")) real.attributes.set("axis", *axis);
  give_quantized(parts, real.output(0), 3 * operands);
}

void quantized_concat(Parts& parts) {
  if (parts.whole().inputs.size() % 3 != 2)
    throw Fault::malformed("needs a scale and a zero point for each tensor");
  std::vector<ValueId> inputs;
  for (size_t i = 2; i < parts.whole().inputs.size(); i += 3)
    inputs.push_back(dequantized(parts, i));
  give_quantized(parts, parts.add("Concat", inputs, parts.given().all()), 0);
}

void quantized_where(Parts& parts) {
  give_quantized(
      parts, parts.add("Where", {parts.input(0), dequantized(parts, 1), dequantized(parts, 4)}), 7);
}

void quantized_gemm(Parts& parts) {
  if (parts.has(7) != parts.has(8))
    throw Fault::malformed("needs both y_scale and y_zero_point, or neither");
  std::vector<ValueId> inputs = {dequantized(parts, 0),
                                 dequantized(parts, 3, parts.given().flag("transB") ? 0 : 1)};
  Settings settings = parts.given({"alpha", "transA", "transB"});
  if (parts.has(6)) {
    const ValueId scale = parts.add("Mul", {parts.input(1), parts.input(4)});
    inputs.push_back(parts.add("Mul", {parts.add("CastLike", {parts.input(6), scale}), scale}));
    settings.emplace_back("beta", parts.given().real("alpha"));
  }
  const ValueId y = parts.add("Gemm", inputs, settings);
  return parts.has(7) ? give_quantized(parts, y, 7) : parts.give(0, y);
}

void standard(Parts& parts) {
  parts.give(0, parts.add(parts.whole().op, parts.whole().inputs, parts.given().all()));
}

void distances(Parts& parts) {
  ValueId y = squared_distances(parts, parts.input(0), parts.input(1));
  if (parts.given().text("metric") == "euclidean") y = parts.add("Sqrt", {y});
  parts.give(0, parts.add("CastLike", {y, parts.input(0)}));
}

/// The last axis holds several heads, each as long as the scale.
void gated_normalization(Parts& parts) {
  const ValueId x = parts.input(0);
  const ValueId width = parts.add("Shape", {parts.input(1)});
  const ValueId rows = parts.add("Shape", {x}, {{"end", int64_t{-1}}});
  const ValueId count =
      parts.add("Div", {parts.add("Shape", {x}, {{"start", int64_t{-1}}}), width});
  const ValueId by_head = parts.add("Concat", {rows, count, width}, {{"axis", int64_t{0}}});
  const ValueId heads = parts.add("Reshape", {x, by_head}, {{"allowzero", int64_t{1}}});
  const ValueId normalized = parts.shaped_like(
      parts.add("RMSNormalization", {heads, parts.input(1)}, epsilon_of(parts)), x);
  const std::string_view gate = parts.given().text("activation") == "sigmoid" ? "Sigmoid" : "Swish";
  parts.give(0, parts.add("Mul", {normalized, parts.add(gate, {parts.input(2)})}));
}

void linear_attention_gate(Parts& parts) {
  const ValueId sum =
      parts.add("Add", {parts.cast(parts.input(0), DType::float32), parts.input(1)});
  const ValueId decay = parts.add("Mul", {parts.add("Softplus", {sum}), parts.input(2)});
  parts.give(0, parts.add("CastLike", {decay, parts.input(0)}));
  if (parts.has(3)) parts.give(1, parts.add("Sigmoid", {parts.input(3)}));
}

/// For each pair of a head, which of a token's three positions turns it: time, height or width.
Shape position_streams(const Attributes& given) {
  constexpr int64_t most_pairs = 1 << 16;
  const Shape& sections = given.required<Shape>("mrope_section");
  const int64_t layout = given.integer("mrope_layout");
  if (sections.size() != 3 || std::ranges::min(sections) < 0 ||
      std::ranges::max(sections) > most_pairs || layout < 0 || layout > 1)
    throw Fault::malformed("needs three sizes in mrope_section, and an mrope_layout of 0 or 1");
  Shape streams;
  for (const int64_t stream : {0, 1, 2}) streams.insert(streams.end(), sections[stream], stream);
  for (int64_t i = 0; layout == 1 && i < std::ssize(streams); ++i)
    streams[i] = i / 3 < sections[i % 3] ? i % 3 : 0;
  return streams;
}

void multimodal_rotary(Parts& parts) {
  if (parts.given().flag("is_packed_batching"))
    throw Fault::unsupported("is not supported with is_packed_batching");
  const ValueId by_token = parts.add("Transpose", {parts.input(1)}, {{"perm", Shape{1, 2, 0}}});
  const Settings along_pairs = {{"axis", int64_t{2}}};
  const ValueId positions =
      parts.add("Gather", {by_token, parts.integers(position_streams(parts.given()))}, along_pairs);
  const ValueId rows = parts.add("Flatten", {positions}, along_pairs);
  std::vector<ValueId> inputs = {parts.input(0)};
  for (const size_t cache : {2, 3}) {
    ValueId factors = parts.add("GatherElements", {parts.input(cache), rows});
    if (const float scale = parts.given().real("scale"); scale != 1)
      factors = parts.add("Mul", {factors, parts.number(scale, factors)});
    inputs.push_back(parts.add("Reshape", {factors, parts.add("Shape", {positions})},
                               {{"allowzero", int64_t{1}}}));
  }
  parts.give(0, parts.add("RotaryEmbedding", inputs,
                          parts.given({"interleaved", "num_heads", "rotary_embedding_dim"})));
}

constexpr auto contrib_table = std::to_array<Compound>({
    {"SimplifiedLayerNormalization", simplified_normalization},
    {"com.microsoft.Attention", attention},
    {"com.microsoft.BiasGelu", gelu},
    {"com.microsoft.CDist", distances},
    {"com.microsoft.DequantizeLinear", standard},
    {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.EmbedLayerNormalization", embed_normalization<false>},
    {"com.microsoft.FastGelu", fast_gelu},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.GatedRMSNorm", gated_normalization},
    {"com.microsoft.Gelu", gelu},
    {"com.microsoft.GridSample", standard},
    {"com.microsoft.LinearAttentionGate", linear_attention_gate},
    {"com.microsoft.MRotaryEmbedding", multimodal_rotary},
    {"com.microsoft.QAttention", quantized_attention},
    {"com.microsoft.QEmbedLayerNormalization", embed_normalization<true>},
    {"com.microsoft.QGemm", quantized_gemm},
    {"com.microsoft.QLinearAdd", quantized<2>},
    {"com.microsoft.QLinearAveragePool", quantized<1>},
    {"com.microsoft.QLinearConcat", quantized_concat},
    {"com.microsoft.QLinearGlobalAveragePool", quantized<1>},
    {"com.microsoft.QLinearLeakyRelu", quantized<1>},
    {"com.microsoft.QLinearMul", quantized<2>},
    {"com.microsoft.QLinearReduceMean", quantized<1>},
    {"com.microsoft.QLinearSigmoid", quantized<1>},
    {"com.microsoft.QLinearSoftmax", quantized<1>},
    {"com.microsoft.QLinearWhere", quantized_where},
    {"com.microsoft.QuantizeLinear", standard},
    {"com.microsoft.QuickGelu", quick_gelu},
    {"com.microsoft.SimplifiedLayerNormalization", simplified_normalization},
    {"com.microsoft.SkipLayerNormalization", skip_normalization<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization<false>},
    {"com.microsoft.Trilu", standard},
});

}  // namespace

std::span<const Compound> contrib_compounds() { return contrib_table; }

}  // namespace onnxrun
