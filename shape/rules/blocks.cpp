// Operators whose weights have a few bits each, and a scale for each block.
#include <bit>

#include "graph/core/types.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Exporters differ in how they shape these, so only the number of elements counts.
void require_count(const NodeView& node, size_t i, const Dim& wanted) {
  node.require({Requirement::Kind::equal, product(node.shape(i)), wanted}, [&] {
    return Fault(format("needs {} elements in {}, but it has shape {}", wanted, node.role(i),
                        node.shape(i)));
  });
}

/// Input 0 is multiplied by a matrix whose codes are the bytes in input 1.
void require_quantized_types(const NodeView& node) {
  node.require_type(
      0, [](DType type) { return is_floating(type) && type != DType::float64; },
      "type float32, float16 or bfloat16");
  node.require_type(1, [](DType type) { return type == DType::uint8; }, "type uint8");
  node.require_type_of(2, 0);
}

void set_product_shape(const NodeView& node, int64_t depth, int64_t columns) {
  node.require_min_rank(0, 1);
  node.require_size({0, node.rank(0) - 1}, depth, "its attribute K");
  Dims result = node.shape(0);
  result.back() = columns;
  node.set_shape(0, result);
}

void matmul_nbits(const NodeView& node) {
  refuse_attributes(node, {"weight_prepacked"});
  const BlockMatrix sizes = block_matrix(node);
  require_quantized_types(node);
  node.require_type_of(5, 0);
  // The weights come first, since they are packed even while the data's rank is unknown.
  const Dim blocks = Dim(sizes.columns) * sizes.blocks;
  require_count(node, 1, blocks * (sizes.block_size / 8) * sizes.bits);
  require_count(node, 2, blocks);
  if (node.has_input(3)) {
    const bool is_packed = node.type(3) == DType::uint8;
    if (!is_packed) node.require_type_of(3, 0);
    require_count(node, 3, is_packed ? Dim(sizes.columns) * sizes.zero_point_bytes() : blocks);
  }
  set_product_shape(node, sizes.depth, sizes.columns);
  node.require_integer(4);
  if (node.has_input(4) && product(node.shape(4)) != sizes.blocks * sizes.block_size)
    require_count(node, 4, sizes.depth);
  node.require_shape(5, {sizes.columns});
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
  const int64_t bits = node.attributes().integer("bits");
  if (bits != 2 && bits != 4 && bits != 8)
    throw Fault::unsupported(format("is supported for 2, 4 and 8 bits, but not for {}", bits));
  return static_cast<int>(bits);
}

int64_t block_size_of(const NodeView& node) {
  const int64_t size = node.attributes().positive("block_size");
  if (size < 16 || !std::has_single_bit(static_cast<uint64_t>(size)))
    throw Fault::malformed(
        format("has block_size {}, but that must be a power of two from 16 on", size));
  return size;
}

void matmul_bnb4(const NodeView& node) {
  refuse_attributes(node, {"transB"});
  const Attributes& given = node.attributes();
  if (const int64_t kind = given.integer("quant_type"); kind != 0 && kind != 1)
    throw Fault::malformed(format("has the unknown quant_type {}", kind));
  require_quantized_types(node);
  set_product_shape(node, given.positive("K"), given.positive("N"));
  const Dim count = Dim(given.positive("K")) * given.positive("N");
  require_count(node, 1, ceil_div(count, 2));
  require_count(node, 2, ceil_div(count, block_size_of(node)));
}

}  // namespace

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
                   normalize_axis(node.attributes().integer("gather_axis"), node.rank(0)),
                   normalize_axis(node.attributes().integer("quantize_axis"), node.rank(0)),
                   block_size_of(node), bits_of(node)};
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

std::vector<Rule> blocks_rules() {
  return {
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.MatMulBnb4", matmul_bnb4},
      {"com.microsoft.MatMulNBits", matmul_nbits},
  };
}

}  // namespace onnxrun
