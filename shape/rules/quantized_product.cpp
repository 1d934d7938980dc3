// Matrix products and convolutions of quantized tensors.
#include "graph/core/narrow.h"
#include "graph/core/types.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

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
  node.set_shape(0, result);
}

/// What a rewrite makes of a convolution of dequantized tensors, and of what quantizes its result.
void quantized_conv(const NodeView& node) {
  node.set_type(0, node.has_input(8) ? node.type(8) : DType::float32);
  require_scaled_operands(node);
  const Dims result = conv_shape(node, 1, 6);
  node.set_shape(0, result);
  for (const size_t i : {2, 4, 7, 8}) {
    if (node.has_input(i)) node.require_single(i);
  }
  for (const size_t i : {3, 5}) require_per_filter(node, i, 1);
  if (node.has_input(8)) require_operand(node, 8, 8);
  if (node.has_input(7) != node.has_input(8))
    throw Fault::malformed("needs both y_scale and y_zero_point, or neither");
}

}  // namespace

std::vector<Rule> quantized_product_rules() {
  return {
      {"ConvInteger", conv_integer},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"onnxrun.QuantizedConv", quantized_conv},
  };
}

}  // namespace onnxrun
