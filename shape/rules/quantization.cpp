// Operators that make, undo or compute with quantized tensors.

#include <bit>

#include "graph/core/narrow.h"
#include "graph/core/types.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

bool is_quantized(DType type) {
  return is_narrow(type) || (is_integer(type) && traits(type).bits <= 32);
}

void require_quantized(const NodeView& node, size_t i) {
  node.require_type(i, is_quantized, "a quantized type");
}

/// Inputs 1 and 2 are a scale and a zero point for input 0.
void require_parameters(const NodeView& node) {
  const auto [axis, block] = granularity(node);
  if (!axis) {
    if (node.has_input(2)) node.require_single(2);
    return;
  }
  Dims wanted = block > 0 ? node.shape(0) : Dims{node.size({0, *axis})};
  if (block > 0) wanted[*axis] = ceil_div(wanted[*axis], block);
  for (const size_t i : {1, 2}) node.require_shape(i, wanted);
}

void quantize(const NodeView& node) {
  const DType type = node.attributes().element_type(
      "output_dtype", node.has_input(2) ? node.type(2) : DType::uint8);
  node.set_fact(0, {type, node.input(0).shape});
  if (!is_quantized(type) || type == DType::float8e8m0)
    throw Fault(format("cannot quantize to {}", type));
  if (node.has_input(2) && node.type(2) != type)
    throw Fault(format("makes {}, but has a zero point of {}", type, node.type(2)));
  if (const DType precision = node.attributes().element_type("precision", DType::float32);
      !is_floating(precision))
    throw Fault(format("cannot divide with the precision of {}", precision));
  node.require_type(0, is_arithmetic, "a type of numbers");
  node.shape(0);
  require_parameters(node);
}

void dequantize(const NodeView& node) {
  const DType type = node.attributes().element_type(
      "output_dtype", is_floating(node.type(1)) ? node.type(1) : DType::float32);
  node.set_type(0, type);
  if (!is_floating(type)) throw Fault(format("cannot dequantize to {}", type));
  require_quantized(node, 0);
  if (node.type(1) != DType::float8e8m0) node.require_floating(1);
  node.require_type_of(2, 0);
  node.set_shape(0, node.shape(0));
  require_parameters(node);
}

void dynamic_quantize(const NodeView& node) {
  node.set_type(0, DType::uint8);
  node.set_fact(1, {DType::float32, Dims{}});
  node.set_fact(2, {DType::uint8, Dims{}});
  node.require_floating(0);
  node.set_shape(0, node.shape(0));
}

/// A scale or a zero point of a matrix has one value, or one for each of its rows or columns.
void require_per_line(const NodeView& node, size_t i, size_t matrix, bool per_row) {
  if (!node.has_input(i) || product(node.shape(i)) == 1) return;
  node.require_min_rank(matrix, 2);
  Dims lines = node.shape(matrix);
  lines[lines.size() - (per_row ? 1 : 2)] = 1;
  node.require_stretchable(
      i, node.rank(i) == 1 ? Dims{lines[lines.size() - (per_row ? 2 : 1)]} : lines);
}

/// Inputs `i` and `zero_point` are a quantized tensor and its zero point.
void require_operand(const NodeView& node, size_t i, size_t zero_point, bool takes_floats = false) {
  if (!takes_floats || !is_narrow(node.type(i)) || integer_range(node.type(i)))
    node.require_type(i, is_byte, "type int8 or uint8");
  node.require_type_of(zero_point, i);
}

void matmul_integer(const NodeView& node) {
  node.set_type(0, DType::int32);
  for (const size_t i : {0, 1}) require_operand(node, i, i + 2);
  node.set_shape(0, matmul_shape(node, 1));
  for (const size_t i : {0, 1}) require_per_line(node, i + 2, i, i == 0);
}

/// The inputs of a QLinear operator come in threes: data, scale, zero point. The result's are last.
void require_linear_operands(const NodeView& node, bool takes_floats) {
  node.set_type(0, node.type(7));
  for (const size_t i : {0, 3}) require_operand(node, i, i + 2, takes_floats);
  require_operand(node, 7, 7, takes_floats);
  for (const size_t i : {1, 4, 6}) node.require_floating(i);
  for (const size_t i : {6, 7}) node.require_single(i);
}

void qlinear_matmul(const NodeView& node) {
  require_linear_operands(node, true);
  node.set_shape(0, matmul_shape(node, 3));
  for (const size_t i : {1, 2}) require_per_line(node, i, 0, true);
  for (const size_t i : {4, 5}) require_per_line(node, i, 3, false);
}

void require_per_filter(const NodeView& node, size_t i, size_t weights) {
  if (node.has_input(i) && product(node.shape(i)) != 1)
    node.require_stretchable(i, {node.size({weights, 0})});
}

void conv_integer(const NodeView& node) {
  node.set_type(0, DType::int32);
  for (const size_t i : {0, 1}) require_operand(node, i, i + 2);
  node.set_shape(0, conv_shape(node, 1, SIZE_MAX));
  if (node.has_input(2)) node.require_single(2);
  require_per_filter(node, 3, 1);
}

void qlinear_conv(const NodeView& node) {
  require_linear_operands(node, false);
  node.require_integer(8);
  node.set_shape(0, conv_shape(node, 3, 8));
  for (const size_t i : {1, 2}) node.require_single(i);
  for (const size_t i : {4, 5}) require_per_filter(node, i, 3);
}

/// Inputs 0 to 5 are two quantized tensors, their scales and their zero points.
void require_scaled_operands(const NodeView& node) {
  for (const size_t i : {0, 1}) require_operand(node, i, i + 4);
  for (const size_t i : {2, 3, 6}) node.require_floating(i);
}

void matmul_integer_to_float(const NodeView& node) {
  node.set_type(0, node.type(2));
  require_scaled_operands(node);
  const Dims result = matmul_shape(node, 1);
  for (const size_t i : {2, 3, 4, 5}) require_per_line(node, i, i % 2, i % 2 == 0);
  if (node.has_input(6)) node.require_min_rank(1, 2);
  node.require_shape(6, {node.shape(1).back()});
  check_epilogue(node, result);
  node.set_shape(0, result);
}

/// What a rewrite makes of a convolution of dequantized tensors, and of what quantizes its result.
void quantized_conv(const NodeView& node) {
  node.set_type(0, node.has_input(8) ? node.type(8) : DType::float32);
  require_scaled_operands(node);
  const Dims result = conv_shape(node, 1, 6);
  check_epilogue(node, result);
  node.set_shape(0, result);
  for (const size_t i : {2, 4, 7, 8}) {
    if (node.has_input(i)) node.require_single(i);
  }
  for (const size_t i : {3, 5}) require_per_filter(node, i, 1);
  if (node.has_input(8)) require_operand(node, 8, 8);
  if (node.has_input(7) != node.has_input(8))
    throw Fault::malformed("needs both y_scale and y_zero_point, or neither");
}

void quantized_add(const NodeView& node) {
  for (const size_t i : {0, 1}) require_operand(node, i, 0);
  node.set_shape(0, node.broadcast_inputs());
}

/// Exporters differ in how they shape these, so only the number of elements counts.
void require_count(const NodeView& node, size_t i, const Dim& wanted) {
  node.require({Requirement::Kind::equal, product(node.shape(i)), wanted}, [&] {
    return Fault(format("needs {} elements in {}, but it has shape {}", wanted, node.role(i),
                        node.shape(i)));
  });
}

void matmul_nbits(const NodeView& node) {
  const BlockMatrix sizes = block_matrix(node);
  if (node.attributes().flag("weight_prepacked"))
    throw Fault::unsupported("is not supported with weight_prepacked");
  node.require_type(
      0, [](DType type) { return is_floating(type) && type != DType::float64; },
      "type float32, float16 or bfloat16");
  node.require_type(1, [](DType type) { return type == DType::uint8; }, "type uint8");
  for (const size_t i : {2, 5}) node.require_type_of(i, 0);
  const Dim blocks = Dim(sizes.columns) * sizes.blocks;
  require_count(node, 1, blocks * (sizes.block_size / 8) * sizes.bits);
  require_count(node, 2, blocks);
  if (node.has_input(3)) {
    const bool is_packed = node.type(3) == DType::uint8;
    if (!is_packed) node.require_type_of(3, 0);
    require_count(node, 3, is_packed ? Dim(sizes.columns) * sizes.zero_point_bytes() : blocks);
  }
  node.require_integer(4);
  if (node.has_input(4) && product(node.shape(4)) != sizes.blocks * sizes.block_size)
    require_count(node, 4, sizes.depth);
  node.require_shape(5, {sizes.columns});

  node.require_min_rank(0, 1);
  node.require_size({0, node.rank(0) - 1}, sizes.depth, "its attribute K");
  Dims result = node.shape(0);
  result.back() = sizes.columns;
  check_epilogue(node, result);
  node.set_shape(0, result);
}

void gather_block_quantized(const NodeView& node) {
  node.set_type(0, node.type(2));
  node.require_integer(1);
  node.require_floating(2);
  node.require_type_of(3, 0);
  const BlockTable table = block_table(node);
  Dims blocks = table.shape;
  blocks[table.block_axis] = ceil_div(blocks[table.block_axis], table.block_size);
  node.require_shape(2, blocks);
  if (node.type(0) == DType::uint8) blocks.back() = ceil_div(blocks.back(), 8 / table.bits);
  node.require_shape(3, blocks);

  Dims result = table.shape;
  result.insert(result.erase(result.begin() + static_cast<ptrdiff_t>(table.gather_axis)),
                node.shape(1).begin(), node.shape(1).end());
  node.set_shape(0, result);
}

int bits_of(const NodeView& node) {
  const int64_t bits = node.attributes().integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    throw Fault::unsupported(format("is supported for 2, 4 and 8 bits, but not for {}", bits));
  return static_cast<int>(bits);
}

int64_t block_size_of(const NodeView& node, std::optional<int64_t> fallback = {}) {
  const int64_t size = node.attributes().positive("block_size", fallback);
  if (size < 16 || !std::has_single_bit(static_cast<uint64_t>(size)))
    throw Fault::malformed(
        format("has block_size {}, but that must be a power of two from 16 on", size));
  return size;
}

}  // namespace

Granularity granularity(const NodeView& node) {
  const int64_t block = node.attributes().integer("block_size", 0);
  if (block < 0) throw Fault::malformed(format("has block_size {}", block));
  const Dim scales = product(node.shape(1));
  if (scales == 1) return {};
  if (!provably_different(scales, 1)) throw Undetermined();
  return {node.rank(0) == 1 ? 0 : node.axis(1), block};
}

BlockMatrix block_matrix(const NodeView& node) {
  const int64_t depth = node.attributes().positive("K");
  const int64_t block_size = block_size_of(node);
  return {depth, node.attributes().positive("N"), block_size, ceil_div(depth, block_size).number(),
          bits_of(node)};
}

BlockTable block_table(const NodeView& node) {
  node.require_type(
      0,
      [](DType type) {
        return type == DType::uint8 || type == DType::int4 || type == DType::uint4;
      },
      "type int4, uint4 or uint8");
  BlockTable table{node.shape(0),
                   normalize_axis(node.attributes().integer("gather_axis", 0), node.rank(0)),
                   normalize_axis(node.attributes().integer("quantize_axis", 1), node.rank(0)),
                   block_size_of(node, 128), bits_of(node)};
  if (node.type(0) != DType::uint8) {
    if (table.bits != 4)
      throw Fault::malformed(format("cannot read {} bits from {}", table.bits, node.type(0)));
    return table;
  }
  if (table.block_axis + 1 != node.rank(0) || table.gather_axis == table.block_axis)
    throw Fault::malformed(
        "must quantize data of uint8 along its last axis, and gather along another");
  table.shape.back() = table.shape.back() * (8 / table.bits);
  return table;
}

std::vector<Rule> quantization_rules() {
  return {
      {"ConvInteger", "x w x_zero_point? w_zero_point?", conv_integer},
      {"DequantizeLinear", "x scale zero_point?", dequantize},
      {"DynamicQuantizeLinear", "x", dynamic_quantize},
      {"MatMulInteger", "A B a_zero_point? b_zero_point?", matmul_integer},
      {"QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?",
       qlinear_conv},
      {"QLinearMatMul", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point",
       qlinear_matmul},
      {"QuantizeLinear", "x scale zero_point?", quantize},
      {"com.microsoft.GatherBlockQuantized", "data indices scales zero_points?",
       gather_block_quantized},
      {"com.microsoft.MatMulIntegerToFloat",
       "A B a_scale b_scale a_zero_point? b_zero_point? bias?", matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", "A B scales zero_points? g_idx? bias?", matmul_nbits},
      {"onnxrun.QuantizedAdd", "A B", quantized_add},
      {"onnxrun.QuantizedConv",
       "x w x_scale w_scale x_zero_point? w_zero_point? B? y_scale? y_zero_point?", quantized_conv},
  };
}

}  // namespace onnxrun
