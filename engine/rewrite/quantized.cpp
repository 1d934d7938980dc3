#include <array>
#include <bit>
#include <cmath>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"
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

/// A QuantizeLinear or a DequantizeLinear, between float32 and `type`.
struct Conversion {
  Node* node = nullptr;
  DType type = DType::undefined;
  Granularity granules;

  ValueId input() const { return node->input(0); }
  ValueId scale() const { return node->input(1); }
  ValueId zero_point() const { return node->input(2); }
  /// With one scale, or one for each position along `axis`.
  bool has_bytes(std::optional<size_t> axis = {}) const {
    return is_byte(type) && (!granules.axis || (granules.axis == axis && granules.block == 0));
  }
};

class QuantizedRewrite {
 public:
  explicit QuantizedRewrite(Editor& editor) : editor_(editor), model_(editor.model()) {}

  void visit(Node& node) {
    if (node.outputs.size() != 1 || node.output(0) == no_value ||
        !editor_.fact(node.output(0)).shape)
      return;
    if (node.is("MatMulInteger") || node.is("ConvInteger")) return absorb_scaling(node);
    if (!editor_.is_ranked_float(node.output(0))) return;
    if (node.is("Conv")) return convolve(node);
    if (node.is("MatMul") || node.is("Gemm")) return multiply(node);
    if (node.is("Add")) return add(node);
  }

 private:
  Conversion conversion(Node* node) const {
    if (node == nullptr || !editor_.is_ranked_float(node->input(1)) ||
        !editor_.fact(node->input(1)).has_known_shape())
      return {};
    const bool quantizes = node->is("QuantizeLinear");
    const ValueId real = quantizes ? node->input(0) : node->output(0);
    const Fact& quantized = editor_.fact(quantizes ? node->output(0) : node->input(0));
    if (!editor_.is_ranked_float(real) || !quantized.shape || node->attributes.has("precision"))
      return {};
    return {node, quantized.type, granularity(NodeView(*node, editor_.facts().inputs_of(*node)))};
  }

  Conversion source_of(ValueId id) const {
    return conversion(editor_.producer(id, "DequantizeLinear"));
  }

  /// What quantizes the result of `node`, if nothing else reads that.
  Conversion sink_of(const Node& node) const {
    Node* reader = editor_.sole_reader(node.output(0));
    const bool quantizes =
        reader != nullptr && reader->is("QuantizeLinear") && reader->input(0) == node.output(0);
    return quantizes && reader->input(2) != no_value ? conversion(reader) : Conversion{};
  }

  void convolve(Node& conv) {
    const Conversion x = source_of(conv.input(0));
    const Conversion w = source_of(conv.input(1));
    if (!x.has_bytes() || !w.has_bytes(0)) return;
    const Dim& width = editor_.fact(w.input()).shape->at(1);
    if (conv.attributes.integer("group") > 1 && !provably_at_least(width, least_group_width))
      return;

    Node* relu = editor_.sole_reader(conv.output(0));
    if (relu != nullptr && !relu->is("Relu")) relu = nullptr;
    const Conversion y = sink_of(relu != nullptr ? *relu : conv);
    Node& last = y.has_bytes() ? *y.node : conv;
    Node fused = successor_of(last, integer_conv,
                              {x.input(), w.input(), x.scale(), w.scale(), x.zero_point(),
                               w.zero_point(), conv.input(2)});
    for (const auto& [name, entry] : conv.attributes.all()) fused.attributes.set(name, entry);
    fused.name = conv.name;
    if (y.has_bytes()) fused.inputs.insert(fused.inputs.end(), {y.scale(), y.zero_point()});
    if (y.has_bytes() && relu != nullptr) {
      fused.epilogue = {{{PostOp::Kind::leaky_relu}}, {relu->op}};
      editor_.remove(*relu);
    }
    editor_.remove(conv);
    editor_.replace(last, std::move(fused));
  }

  void multiply(Node& node) {
    const Conversion a = source_of(node.input(0));
    const Conversion b = source_of(node.input(1));
    const Tensor* weights = b.node != nullptr ? model_.constant(b.input()) : nullptr;
    if (weights == nullptr || weights->shape().size() != 2 || weights->size() == 0) return;
    const bool is_transposed = node.is("Gemm") && node.attributes.flag("transB");
    const Attributes& given = node.attributes;
    const ValueId bias = node.input(2);
    if (node.is("Gemm") &&
        (editor_.fact(node.input(0)).shape.value().size() != 2 || given.flag("transA") ||
         given.real("alpha") != 1 || given.real("beta") != 1))
      return;
    if (bias != no_value &&
        editor_.fact(bias).shape != Dims{weights->shape()[is_transposed ? 0 : 1]})
      return;
    if (!a.has_bytes() || !b.has_bytes(is_transposed ? 0 : 1))
      return keep_weights_small(node, b, is_transposed);

    const ValueId matrix =
        is_transposed ? model_.add_value(node.name, transposed(*weights)) : b.input();
    editor_.replace(node, successor_of(node, integer_matmul,
                                       {a.input(), matrix, a.scale(), b.scale(), a.zero_point(),
                                        b.zero_point(), bias}));
  }

  static Tensor transposed(const Tensor& bytes) {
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

  /// Makes a MatMulNBits of a product in which only the weights are quantized.
  void keep_weights_small(Node& node, const Conversion& b, bool is_transposed) {
    const auto range = integer_range(b.type);
    const Tensor* scales = editor_.weights(b.scale());
    const Tensor* zero_points = model_.constant(b.zero_point());
    const size_t depth_axis = is_transposed ? 1 : 0;
    const int64_t given_block = b.granules.block;
    const bool has_blocks = b.granules.axis == depth_axis && given_block >= 16 &&
                            std::has_single_bit(static_cast<uint64_t>(given_block));
    if (!range || size_of(b.type) != 1 || scales == nullptr ||
        (zero_points == nullptr && b.zero_point() != no_value) ||
        (!has_blocks && (given_block != 0 || b.granules.axis == depth_axis)))
      return;

    const Tensor& weights = *model_.constant(b.input());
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
    const auto put = [&](Tensor& to, int64_t column, int64_t index, const Tensor* from,
                         int64_t at) {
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

    const std::string name = model_.name(b.input());
    Node fused = successor_of(
        node, "com.microsoft.MatMulNBits",
        {node.input(0), model_.add_value(name, packed), model_.add_value(name, block_scales),
         model_.add_value(name, block_zeros), no_value, node.input(2)});
    fused.attributes.set("K", depth);
    fused.attributes.set("N", sizes.columns);
    fused.attributes.set("bits", int64_t{sizes.bits});
    fused.attributes.set("block_size", block_size);
    editor_.replace(node, std::move(fused));
  }

  void add(Node& node) {
    const std::array<Conversion, 3> all = {source_of(node.input(0)), source_of(node.input(1)),
                                           sink_of(node)};
    std::vector<float> scales;
    Shape zero_points;
    for (const Conversion& each : all) {
      if (!each.has_bytes() || each.type != all[0].type) return;
      const auto scale = editor_.scalar(each.scale(), 1);
      const Tensor* zero_point = model_.constant(each.zero_point());
      if (!scale || !std::isnormal(*scale) ||
          (zero_point == nullptr && each.zero_point() != no_value))
        return;
      scales.push_back(*scale);
      zero_points.push_back(
          zero_point != nullptr ? read_element<int64_t>(each.type, zero_point->data(), 0) : 0);
    }
    Node fused =
        successor_of(*all[2].node, "onnxrun.QuantizedAdd", {all[0].input(), all[1].input()});
    fused.name = node.name;
    fused.attributes.set("scales", scales);
    fused.attributes.set("zero_points", zero_points);
    editor_.remove(node);
    editor_.replace(*all[2].node, std::move(fused));
  }

  /// Dynamic quantization casts the sums to float32, and then multiplies them by both scales.
  void absorb_scaling(Node& node) {
    Node* cast = editor_.sole_reader(node.output(0));
    if (cast == nullptr || !cast->is("Cast") || !editor_.is_ranked_float(cast->output(0))) return;
    Node* scaling = editor_.sole_reader(cast->output(0));
    if (scaling == nullptr || !scaling->is("Mul") || !editor_.is_ranked_float(scaling->output(0)))
      return;
    const ValueId scale = other_input(*scaling, cast->output(0));
    const Dims& sizes = editor_.fact(scale).shape.value();
    const Dims& weights = editor_.fact(node.input(1)).shape.value();
    const bool is_matmul = node.is("MatMulInteger");
    const bool is_per_column = is_matmul && sizes == Dims{weights.back()};
    if (weights.size() < 2 || !(sizes.empty() || sizes == Dims{1} || is_per_column)) return;

    const ValueId one = model_.add_value(node.name, Tensor::of<float>({}, {1}));
    Node fused =
        successor_of(*scaling, is_matmul ? integer_matmul : integer_conv,
                     {node.input(0), node.input(1), one, scale, node.input(2), node.input(3)});
    for (const auto& [name, entry] : node.attributes.all()) fused.attributes.set(name, entry);
    fused.name = node.name;
    editor_.remove(node);
    editor_.remove(*cast);
    editor_.replace(*scaling, std::move(fused));
  }

  Editor& editor_;
  Model& model_;
};

}  // namespace

void recognize_quantized(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  QuantizedRewrite rewrite(editor);
  for (Node& node : graph.nodes) rewrite.visit(node);
  // Else they would be folded into weights of float32 that nothing reads.
  for (Node& node : graph.nodes) {
    if (node.is("DequantizeLinear") && model.constant(node.input(0)) != nullptr)
      editor.remove_if_unread(node);
  }
}

}  // namespace onnxrun
