// Products, sums and normalizations that the graph computes on dequantized tensors, and that can
// work on the quantized ones instead.
#include <bit>
#include <cmath>
#include <numeric>

#include "engine/rewrite/fusion.h"
#include "engine/rewrite/passes.h"
#include "graph/core/memory.h"
#include "graph/core/narrow.h"
#include "graph/core/rounding.h"
#include "graph/core/types.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

constexpr std::string_view integer_matmul = "com.microsoft.MatMulIntegerToFloat";
constexpr std::string_view integer_conv = "onnxrun.QuantizedConv";
/// Narrower groups are faster in float32, and their weights are few.
constexpr int64_t least_group_width = 8;

/// A QuantizeLinear or a DequantizeLinear between float32 and `type`. For a value that comes from
/// neither, the type is `undefined`.
struct Conversion {
  Conversion(const Match& match, const Node* converter) : node(converter) {
    if (node == nullptr) return;
    const bool quantizes = node->is("QuantizeLinear");
    const Fact& real = match.fact(quantizes ? input() : node->output(0));
    const Fact& quantized = match.fact(quantizes ? node->output(0) : input());
    if (real.type != DType::float32 || match.fact(scale()).type != DType::float32 ||
        !match.fact(scale()).has_known_shape() || !real.shape || !quantized.shape ||
        node->attributes.has("precision"))
      return;
    type = quantized.type;
    granules = match.ask(node->output(0), granularity);
  }

  ValueId input() const { return node->input(0); }
  ValueId scale() const { return node->input(1); }
  ValueId zero_point() const { return node->input(2); }
  /// With one scale, or one for each position along `axis`.
  bool has_bytes(std::optional<size_t> axis = {}) const {
    return is_byte(type) && (!granules.axis || (granules.axis == axis && granules.block == 0));
  }

  const Node* node;
  DType type = DType::undefined;
  Granularity granules;
};

Pattern dequantized() { return op("DequantizeLinear").shared(); }

Pattern with_one_scale(const Pattern& conversion) {
  return conversion.require(
      [](const Match& match, ValueId id) {
        return Conversion(match, &match.producer(id)).has_bytes();
      },
      "does not have bytes with one float32 scale");
}

Pattern quantized(const Pattern& x) {
  return with_one_scale(op("QuantizeLinear", {x, anything(), anything()}));
}

Fusion convolution_fusion() {
  const Pattern data = with_one_scale(dequantized());
  const Pattern filters = dequantized().require(
      [](const Match& match, ValueId id) {
        return Conversion(match, &match.producer(id)).has_bytes(0);
      },
      "does not have bytes with one float32 scale, or one for each filter");
  const Pattern conv =
      op("Conv", {data, filters})
          .require(
              [=](const Match& match, ValueId id) {
                return match.producer(id).attributes.integer("group") == 1 ||
                       provably_at_least(match.shape(match[filters])[1], least_group_width);
              },
              "has narrow groups, which are faster in float32");
  const Pattern relu = op("Relu", {conv});
  const Pattern result = quantized(relu | conv);
  const auto replace = [=](const Match& match) {
    const Conversion x(match, match.node(data));
    const Conversion w(match, match.node(filters));
    const Node& main = *match.node(conv);
    Node fused = successor_of(match.root(), main, integer_conv,
                              {x.input(), w.input(), x.scale(), w.scale(), x.zero_point(),
                               w.zero_point(), main.input(2)});
    if (const Node* y = match.node(result))
      fused.inputs.insert(fused.inputs.end(), {y->input(1), y->input(2)});
    if (match[relu] != no_value) {
      fused.add_post_op({Unary::Kind::relu});
      fused.label += "+Relu";
    }
    return fused;
  };
  return {"quantized Conv", result | conv, replace, false};
}

/// Whether the windows of a ConvTranspose tile its result.
bool is_upsampling(const Match& match, ValueId id) {
  const Attributes& given = match.producer(id).attributes;
  const Fact& weights = match.fact(match.producer(id).input(1));
  const auto is_all = [&](std::string_view name, int64_t value) {
    const auto* list = given.find<Shape>(name);
    return list == nullptr || std::ranges::count(*list, value) == std::ssize(*list);
  };
  const auto* strides = given.find<Shape>("strides");
  return weights.has_known_shape() && weights.shape->size() > 2 && product(*weights.shape) != 0 &&
         strides != nullptr &&
         std::ranges::equal(std::span(*weights.shape).subspan(2), to_dims(*strides)) &&
         given.integer("group") == 1 && !given.has("output_shape") && is_all("pads", 0) &&
         is_all("output_padding", 0) && is_all("dilations", 1);
}

/// Such a ConvTranspose is a pointwise convolution with filters for each tap, whose results are
/// then interleaved. Folding does away with the nodes that rearrange its constants.
Fusion upsampling_fusion(Editor& editor) {
  const Pattern data = with_one_scale(dequantized());
  const Pattern filters =
      op("DequantizeLinear", {any_constant()})
          .shared()
          .require([](const Match& match,
                      ValueId id) { return Conversion(match, &match.producer(id)).has_bytes(1); },
                   "does not have bytes with one float32 scale, or one for each filter");
  const Pattern conv = op("ConvTranspose", {data, filters})
                           .require(is_upsampling, "has windows that overlap or leave gaps");
  const auto replace = [=, &editor](const Match& match) {
    const Node& root = match.root();
    const Node& main = *match.node(conv);
    const Conversion x(match, match.node(data));
    const Conversion w(match, match.node(filters));
    const Shape sizes = numbers(match.shape(w.input()));
    const Shape blocks(sizes.begin() + 2, sizes.end());
    const int64_t taps = element_count(blocks);
    const auto list = [&](const Shape& values) {
      return editor.model().add_value(main.name, Tensor::of<int64_t>({std::ssize(values)}, values));
    };
    const auto for_each_tap = [&](ValueId id, bool is_per_filter) {
      return id != no_value && is_per_filter
                 ? editor.insert_before(root, "Tile", {id, list({taps})})
                 : id;
    };

    Node transpose = successor_of(root, "Transpose", {w.input()});
    Shape order(blocks.size());
    std::iota(order.begin(), order.end(), 2);
    order.insert(order.end(), {1, 0});
    transpose.attributes.set("perm", order);
    Shape shape = {taps * sizes[1], sizes[0]};
    shape.resize(sizes.size(), 1);
    const ValueId weights =
        editor.insert_before(root, "Reshape", {editor.insert_before(root, transpose), list(shape)});
    const bool is_per_filter = w.granules.axis.has_value();
    Node pointwise =
        successor_of(root, integer_conv,
                     {x.input(), weights, x.scale(), for_each_tap(w.scale(), is_per_filter),
                      x.zero_point(), for_each_tap(w.zero_point(), is_per_filter),
                      for_each_tap(main.input(2), true), root.input(1), root.input(2)});
    pointwise.name = main.name;
    // This pads nothing, but accepts an empty axis, as the ConvTranspose does.
    pointwise.attributes.set("auto_pad", std::string("SAME_UPPER"));
    Node fused = successor_of(root, "onnxrun.Interleave", {editor.insert_before(root, pointwise)});
    fused.name = main.name;
    fused.attributes.set("blocks", blocks);
    return fused;
  };
  return {"quantized ConvTranspose", quantized(conv), replace, false};
}

Fusion normalization_fusion() {
  const Pattern data = with_one_scale(dequantized());
  const Pattern normalized = op("InstanceNormalization", {data, anything(), anything()});
  const auto replace = [=](const Match& match) {
    const Node& main = *match.node(normalized);
    const Conversion x(match, match.node(data));
    Node fused = successor_of(match.root(), main, "onnxrun.QuantizedInstanceNorm",
                              {x.input(), main.input(1), main.input(2), x.scale(),
                               match.root().input(1), match.root().input(2)});
    fused.attributes.set("epsilon", main.attributes.real("epsilon"));
    return fused;
  };
  return {"quantized InstanceNormalization", quantized(normalized), replace, false};
}

Tensor transposed(const Tensor& bytes) {
  const int64_t rows = bytes.shape()[0];
  const int64_t columns = bytes.shape()[1];
  Tensor result = uninitialized_tensor(bytes.type(), {columns, rows});
  const auto* from = static_cast<const std::byte*>(bytes.data());
  auto* to = static_cast<std::byte*>(result.mutable_data());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) to[(column * rows) + row] = *from++;
  }
  return result;
}

/// A MatMulNBits for a product in which only the weights `b` are quantized.
std::optional<Node> with_small_weights(Editor& editor, const Node& node, const Conversion& b,
                                       bool is_transposed) {
  Model& model = editor.model();
  const auto range = integer_range(b.type);
  const Tensor* scales = editor.weights(b.scale());
  const Tensor* zero_points = model.constant(b.zero_point());
  const size_t depth_axis = is_transposed ? 1 : 0;
  const int64_t given_block = b.granules.block;
  const bool has_blocks = b.granules.axis == depth_axis && given_block >= 16 &&
                          std::has_single_bit(static_cast<uint64_t>(given_block));
  if (!range || size_of(b.type) != 1 || scales == nullptr ||
      (zero_points == nullptr && b.zero_point() != no_value) ||
      (!has_blocks && (given_block != 0 || b.granules.axis == depth_axis)))
    return std::nullopt;

  const Tensor& weights = *model.constant(b.input());
  const int64_t depth = weights.shape()[depth_axis];
  // The last block is padded, so none should be much longer than a column.
  const auto longest = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(depth, 16)));
  const int64_t block_size = std::min(has_blocks ? given_block : 128, longest);
  const BlockMatrix sizes{depth, weights.size() / depth, block_size, divide_up(depth, block_size),
                          traits(b.type).bits};
  Tensor packed(DType::uint8, {sizes.columns, sizes.blocks, block_size * sizes.bits / 8});
  Tensor block_scales(DType::float32, {sizes.columns, sizes.blocks});
  Tensor block_zeros(DType::uint8, {sizes.columns, sizes.zero_point_bytes()});
  // With its sign flipped, a signed number is an unsigned one that is larger by half the range.
  const auto flip = static_cast<unsigned>(-range->first);
  const auto put = [&](Tensor& to, int64_t column, int64_t index, const Tensor* from, int64_t at) {
    const unsigned value =
        from != nullptr ? static_cast<const uint8_t*>(from->data())[at] & ((1U << sizes.bits) - 1)
                        : 0;
    static_cast<uint8_t*>(
        to.mutable_data())[(to.size() / sizes.columns * column) + (index * sizes.bits / 8)] |=
        (value ^ flip) << (index * sizes.bits % 8);
  };
  const auto position = [&](int64_t column, int64_t row, int64_t rows) {
    return is_transposed ? (column * rows) + row : (row * sizes.columns) + column;
  };
  for (int64_t column = 0; column < sizes.columns; ++column) {
    for (int64_t k = 0; k < depth; ++k)
      put(packed, column, k, &weights, position(column, k, depth));
    for (int64_t block = 0; block < sizes.blocks; ++block) {
      const int64_t at =
          has_blocks ? position(column, block, sizes.blocks) : column % scales->size();
      block_scales.mutable_values<float>()[(column * sizes.blocks) + block] =
          scales->values<float>()[at];
      put(block_zeros, column, block, zero_points, at);
    }
  }

  const std::string name = model.name(b.input());
  Node fused = successor_of(
      node, "com.microsoft.MatMulNBits",
      {node.input(0), model.add_value(name, packed), model.add_value(name, block_scales),
       model.add_value(name, block_zeros), no_value, node.input(2)});
  fused.attributes.set("K", depth);
  fused.attributes.set("N", sizes.columns);
  fused.attributes.set("bits", int64_t{sizes.bits});
  fused.attributes.set("block_size", block_size);
  return fused;
}

bool is_plain_product(const Match& match, ValueId id) {
  const Node& node = match.producer(id);
  if (node.is("MatMul")) return true;
  const auto [transposes_a, transposes_b, alpha, beta] = gemm_parameters(node.attributes);
  return match.shape(node.input(0)).size() == 2 && !transposes_a && alpha == 1 && beta == 1 &&
         (node.input(2) == no_value || match.fact(node.input(2)).shape == Dims{match.shape(id)[1]});
}

Fusion matmul_fusion(Editor& editor) {
  const Pattern matrix = any_constant().where([](const Match& match, ValueId id) {
    return match.shape(id).size() == 2 && match.constant(id)->size() > 0;
  });
  const Pattern data = anything();
  const Pattern weights = op("DequantizeLinear", {matrix}).shared();
  const Pattern product =
      (op("MatMul", {data, weights}) | op("Gemm", {data, weights}))
          .require(is_plain_product, "does more than multiply rows and add a bias");
  return {"quantized product", product, [=, &editor](Match& match) -> std::optional<Node> {
            const Node& node = match.root();
            const Conversion a(match, editor.producer(match[data], "DequantizeLinear"));
            const Conversion b(match, match.node(weights));
            const bool is_transposed = node.attributes.flag("transB");
            if (!a.has_bytes() || !b.has_bytes(is_transposed ? 0 : 1)) {
              auto fused = with_small_weights(editor, node, b, is_transposed);
              if (!fused)
                match.object(match[weights],
                             "does not have integers of up to 8 bits, scaled by column or in "
                             "blocks of 16, 32 and so on");
              return fused;
            }
            const ValueId columns =
                is_transposed
                    ? editor.model().add_value(node.name, transposed(*match.constant(b.input())))
                    : b.input();
            return successor_of(node, integer_matmul,
                                {a.input(), columns, a.scale(), b.scale(), a.zero_point(),
                                 b.zero_point(), node.input(2)});
          }};
}

Fusion sum_fusion() {
  const Pattern a = with_one_scale(dequantized());
  const Pattern b = with_one_scale(dequantized());
  const Pattern sum = a + b;
  const auto replace = [=](Match& match) -> std::optional<Node> {
    std::vector<float> scales;
    Shape zero_points;
    for (const Node* node : {match.node(a), match.node(b), &match.root()}) {
      const Conversion each(match, node);
      const Tensor* zero_point = match.constant(each.zero_point());
      scales.push_back(static_cast<float>(match.scalar(each.scale()).value_or(0)));
      zero_points.push_back(
          zero_point != nullptr ? read_element<int64_t>(each.type, zero_point->data(), 0) : 0);
      if (each.type != match.fact(match.root().output(0)).type)
        match.object(node->output(0), "has another type than the result");
      if (!std::isnormal(scales.back()) || (zero_point == nullptr && each.zero_point() != no_value))
        match.object(node->output(0), "needs a constant scale and zero point");
    }
    if (!match.objection.empty()) return std::nullopt;
    Node fused = successor_of(match.root(), *match.node(sum), "onnxrun.QuantizedAdd",
                              {match.node(a)->input(0), match.node(b)->input(0)});
    fused.attributes.set("scales", scales);
    fused.attributes.set("zero_points", zero_points);
    return fused;
  };
  return {"quantized Add", quantized(sum), replace, false};
}

/// Dynamic quantization casts the sums to float32, and then multiplies them by both scales.
Fusion scaling_fusion(Editor& editor) {
  const Pattern weights = anything();
  const Pattern matmul = op("MatMulInteger", {anything(), weights});
  const Pattern sums = matmul | op("ConvInteger", {anything(), weights});
  const Pattern real = op("Cast", {sums}).where([&](const Match&, ValueId id) {
    return editor.is_ranked_float(id);
  });
  const Pattern scale = anything().require(
      [=](const Match& match, ValueId id) {
        const Dims& sizes = match.shape(id);
        const Dims& matrix = match.shape(match[weights]);
        return matrix.size() >= 2 && (sizes.empty() || sizes == Dims{1} ||
                                      (match[matmul] != no_value && sizes == Dims{matrix.back()}));
      },
      "is neither one scale nor one for each column");
  const auto replace = [=, &editor](const Match& match) {
    const Node& main = *match.node(sums);
    const ValueId one = editor.model().add_value(main.name, Tensor::of<float>({}, {1}));
    return successor_of(
        match.root(), main, match[matmul] != no_value ? integer_matmul : integer_conv,
        {main.input(0), main.input(1), one, match[scale], main.input(2), main.input(3)});
  };
  return {"scaled integer product", real * scale, replace, false};
}

}  // namespace

void fuse_quantized(Editor& editor) {
  apply_fusions(editor, {convolution_fusion(), upsampling_fusion(editor), normalization_fusion(),
                         matmul_fusion(editor), sum_fusion(), scaling_fusion(editor)});
}

}  // namespace onnxrun
