// Operators that make, undo or add quantized tensors.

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

void quantized_add(const NodeView& node) {
  node.require_type(0, is_byte, "type int8 or uint8");
  node.require_same_type();
  node.set_shape(0, node.broadcast_inputs());
}

void interleave(const NodeView& node) {
  const auto& blocks = node.attributes().required<Shape>("blocks");
  node.require_rank(0, blocks.size() + 2);
  Dims result = node.shape(0);
  result[1] = node.divide({0, 1}, product(to_dims(blocks)));
  for (size_t i = 0; i < blocks.size(); ++i) result[i + 2] = result[i + 2] * blocks[i];
  node.set_shape(0, result);
}

void look_up(const NodeView& node) {
  node.set_type(0, node.type(1));
  for (const size_t i : {0, 1}) node.require_type(i, is_byte, "type int8 or uint8");
  node.require_shape(1, {UINT8_MAX + 1});
  node.set_shape(0, node.shape(0));
}

void quantized_instance_norm(const NodeView& node) {
  node.set_type(0, node.type(5));
  for (const size_t i : {0, 5}) node.require_type(i, is_byte, "type int8 or uint8");
  node.require_min_rank(0, 3);
  for (const size_t i : {1, 2}) node.require_shape(i, {node.size({0, 1})});
  for (const size_t i : {3, 4, 5}) node.require_single(i);
  node.set_shape(0, node.shape(0));
}

}  // namespace

Granularity granularity(const NodeView& node) {
  const int64_t block = node.attributes().integer("block_size");
  if (block < 0) throw Fault::malformed(format("has block_size {}", block));
  const Dim scales = product(node.shape(1));
  if (scales == 1) return {};
  if (!provably_different(scales, 1)) throw Undetermined();
  return {node.rank(0) == 1 ? 0 : node.axis(), block};
}

std::vector<Rule> quantization_rules() {
  return {
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"QuantizeLinear", quantize},
      {"onnxrun.Interleave", interleave},
      {"onnxrun.Lookup", look_up},
      {"onnxrun.QuantizedAdd", quantized_add},
      {"onnxrun.QuantizedInstanceNorm", quantized_instance_norm},
  };
}

}  // namespace onnxrun
