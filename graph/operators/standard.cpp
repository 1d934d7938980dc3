#include "graph/operators/standard.h"

#include <algorithm>
#include <ranges>

#include "graph/core/types.h"

namespace onnxrun {
namespace {

/// Operators, with spaces between them, of which something holds from an opset on.
struct Since {
  int64_t opset;
  std::string_view operators;

  bool has(std::string_view op) const {
    return std::ranges::any_of(std::views::split(operators, ' '),
                               [&](const auto& word) { return std::ranges::equal(word, op); });
  }
};

int64_t opset_in(std::initializer_list<Since> table, std::string_view op) {
  const auto* found = std::ranges::find_if(table, [&](const Since& row) { return row.has(op); });
  return found != table.end() ? found->opset : 1;
}

/// A letter for each input, of which the last repeats. T to W are groups, and so is I, of int32 or
/// int64. L is int64, i int32, F float32, B bool, and * anything. Other operators have "T".
struct Signature {
  std::string_view letters;
  Since since;
};

/// The newest form of an operator comes first.
constexpr auto signatures = std::to_array<Signature>({
    {"TTUVTUL", {1, "Attention"}},
    {"TI", {29, "GatherND"}},
    {"TIT", {29, "ScatterND"}},
    {"TTIT", {1, "GroupedMatMul"}},
    {"TUUV", {15, "BatchNormalization"}},
    {"TTTU", {14, "BatchNormalization"}},
    {"TUT", {19, "DequantizeLinear"}},
    {"TFT", {1, "DequantizeLinear"}},
    {"TUV", {23, "QuantizeLinear"}},
    {"TTU", {19, "QuantizeLinear"}},
    {"TFU", {1, "QuantizeLinear"}},
    {"TUTVUVUW", {21, "QLinearMatMul"}},
    {"TFTUFUFVi", {1, "QLinearConv QLinearMatMul"}},
    {"TUTU", {1, "ConvInteger MatMulInteger"}},
    {"TUFL", {11, "Resize"}},
    {"TF", {1, "Resize Upsample"}},
    {"TU", {12, "Pow"}},
    {"TU", {1, "CastLike GridSample RMSNormalization"}},
    {"TL",
     {1,
      "AffineGrid Col2Im Expand GatherND MaxUnpool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
      "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape ReverseSequence "
      "Split Squeeze Tile TopK Trilu Unpack Unsqueeze"}},
    {"TI",
     {1,
      "CenterCropPad CumProd CumSum Gather GatherElements SequenceAt SequenceErase Slice "
      "SplitToSequence"}},
    {"TIT", {1, "NegativeLogLikelihoodLoss Scatter ScatterElements SoftmaxCrossEntropyLoss"}},
    {"TITI", {1, "STFT"}},
    {"TIL", {1, "DFT"}},
    {"TLTI", {1, "Pad ScatterND"}},
    {"TTL", {1, "RoiAlign TensorScatter"}},
    {"TTTL", {1, "RotaryEmbedding"}},
    {"TTTTiT", {1, "GRU LSTM RNN"}},
    {"TTTUT", {1, "LinearAttention"}},
    {"TUB", {1, "Dropout"}},
    {"TUI", {1, "SequenceInsert"}},
    {"TB", {1, "Compress"}},
    {"B", {1, "And If Not Or Xor"}},
    {"BT", {1, "Where"}},
    {"LB*", {1, "Loop"}},
    {"L", {1, "ConstantOfShape"}},
    {"F", {1, "DynamicQuantizeLinear"}},
    {"FFLF", {1, "NonMaxSuppression"}},
    {"I", {1, "BlackmanWindow HammingWindow HannWindow"}},
    {"IIIU", {1, "MelWeightMatrix"}},
    {"*", {1, "OneHot Scan SequenceMap"}},
});

}  // namespace

int64_t first_opset_of(std::string_view op) {
  return opset_in(
      {{7, "Acos Asin Atan Cos Multinomial Sin Tan"},
       {8, "Expand Scan"},
       {9,
        "Acosh Asinh Atanh Compress ConstantOfShape Cosh Erf EyeLike IsNaN MaxUnpool "
        "MeanVarianceNormalization NonZero OneHot Scatter Shrink Sign Sinh TfIdfVectorizer Where"},
       {10,
        "ConvInteger DequantizeLinear IsInf MatMulInteger Mod NonMaxSuppression QLinearConv "
        "QLinearMatMul QuantizeLinear Resize ReverseSequence RoiAlign StringNormalizer "
        "ThresholdedRelu"},
       {11,
        "BitShift ConcatFromSequence CumSum Det DynamicQuantizeLinear GatherElements GatherND "
        "Range Round ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty "
        "SequenceErase SequenceInsert SequenceLength SplitToSequence Unique"},
       {12,
        "Celu Einsum GreaterOrEqual LessOrEqual NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"},
       {14, "HardSwish Trilu"},
       {15, "Bernoulli CastLike Optional OptionalGetElement OptionalHasElement"},
       {16, "GridSample"},
       {17,
        "BlackmanWindow DFT HammingWindow HannWindow LayerNormalization MelWeightMatrix STFT "
        "SequenceMap"},
       {18,
        "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization Mish"},
       {19, "DeformConv"},
       {20, "AffineGrid Gelu ImageDecoder RegexFullMatch StringConcat StringSplit"},
       {23, "Attention RMSNormalization RotaryEmbedding"},
       {24, "Swish TensorScatter"},
       {26, "BitCast CumProd"},
       {27, "CausalConvWithState LinearAttention"},
       {28, "SwiGLU"},
       {29, "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack"}},
      op);
}

int64_t first_opset_of_input(std::string_view op, size_t input) {
  if (op == "Attention" && input == 6) return 24;
  if (op == "Pad" && input == 3) return 18;
  if (op == "DFT" && input == 2) return 20;
  if (op == "Resize" && input >= 2) return 11;
  if (input == 0) return 1;
  // The others were attributes until then.
  return opset_in({{5, "Reshape"},
                   {9, "Upsample"},
                   {10, "Slice TopK"},
                   {11, "Clip Pad"},
                   {12, "Dropout"},
                   {13, "ReduceSum Split Squeeze Unsqueeze"},
                   {18,
                    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
                    "ReduceProd ReduceSumSquare"}},
                  op);
}

int64_t first_opset_of_type(std::string_view op, DType type) {
  if (op == "Equal") return is_floating(type) || is_byte(type) ? 11 : 1;
  if (op == "BitShift") return is_signed(type) ? 28 : 1;
  if (type == DType::boolean)
    return opset_in({{9, "Flatten"}, {13, "Pad"}, {20, "ReduceMax ReduceMin"}}, op);
  if (!is_integer(type)) return 1;
  const int64_t for_bytes =
      opset_in({{12, "MaxPool ReduceMax ReduceMin"}, {14, "Add Div Mul Sub"}}, op);
  return std::max(is_byte(type) ? for_bytes : 1,
                  opset_in({{9, "Flatten Gemm Greater Less MatMul PRelu"},
                            {11, "Pad TopK"},
                            {12, "Clip Max Min Pow"},
                            {14, "Relu"}},
                           op));
}

bool ever_takes(std::string_view op, DType type) {
  constexpr Since floats = {
      1,
      "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Floor Gelu GlobalAveragePool "
      "HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log LogSoftmax Mean Mish Reciprocal Round Selu "
      "Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Sum Tan Tanh"};
  constexpr Since numbers = {
      1,
      "Abs Add ArgMax ArgMin Clip CumSum Div Gemm Greater GreaterOrEqual Less LessOrEqual MatMul "
      "Max Min Mod Mul Neg Pow ReduceMean ReduceProd ReduceSum Relu Sign Sub TopK"};
  if (type == DType::boolean && numbers.has(op)) return false;
  return is_floating(type) || !floats.has(op);
}

TypeConstraint type_constraint(std::string_view op, int64_t opset, size_t input) {
  const auto* found = std::ranges::find_if(signatures, [&](const Signature& row) {
    return row.since.opset <= opset && row.since.has(op);
  });
  const std::string_view letters = found != signatures.end() ? found->letters : "T";
  switch (const char letter = letters[std::min(input, letters.size() - 1)]) {
    case 'I': return {letter, {DType::int32, DType::int64}};
    case 'L': return {0, {DType::int64}};
    case 'i': return {0, {DType::int32}};
    case 'F': return {0, {DType::float32}};
    case 'B': return {0, {DType::boolean}};
    case '*': return {};
    default: return {letter};
  }
}

}  // namespace onnxrun
