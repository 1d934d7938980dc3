// Operators that make, undo or compute with quantized tensors.

#include "graph/narrow.h"
#include "graph/types.h"
#include "shape/geometry.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

bool is_quantized(DType type) {
  return is_narrow(type) || (is_integer(type) && traits(type).bits <= 32);
}
bool is_byte(DType type) { return type == DType::int8 || type == DType::uint8; }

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
  node.require_type(0, is_arithmetic, "a type of numbers");
  node.shape(0);
  require_parameters(node);
}

void dequantize(const NodeView& node) {
  const DType type = node.attributes().element_type(
      "output_dtype", is_floating(node.type(1)) ? node.type(1) : DType::float32);
  node.set_type(0, type);
  require_quantized(node, 0);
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
  if (node.has_input(i)) node.require_stretchable(i, {node.size({weights, 0})});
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

}  // namespace

Granularity granularity(const NodeView& node) {
  const int64_t block = node.attributes().integer("block_size", 0);
  if (block < 0) throw Fault::malformed(format("has block_size {}", block));
  const Dim scales = product(node.shape(1));
  if (scales == 1) return {};
  if (!provably_different(scales, 1)) throw Undetermined();
  return {node.rank(0) == 1 ? 0 : node.axis(1), block};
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
  };
}

}  // namespace onnxrun
