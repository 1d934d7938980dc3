// Codes of a few bits, packed into words.
#include <bit>

#include "graph/core/gguf.h"
#include "graph/core/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

bool is_uint8(DType type) { return type == DType::uint8; }
bool is_word(DType type) { return type == DType::uint8 || type == DType::uint32; }

Dim word_count(const NodeView& node, const Dim& codes, DType word) {
  const CodeGroups groups = code_groups(node);
  return ceil_div(ceil_div(codes, groups.size) * groups.bits, traits(word).bits);
}

void pack(const NodeView& node) {
  const DType word = node.attributes().element_type("output_type");
  if (!is_word(word)) throw Fault::malformed(format("cannot pack into {}", word));
  node.set_type(0, word);
  node.require_type(0, is_uint8, "type uint8");
  Dims result = node.shape(0);
  result[node.axis()] = word_count(node, result[node.axis()], word);
  node.set_shape(0, result);
}

void unpack(const NodeView& node) {
  node.set_type(0, DType::uint8);
  node.require_type(0, is_word, "type uint8 or uint32");
  const Dim count = node.integer(1);
  node.require_non_negative({count}, "count");
  node.require_size({0, node.axis()}, word_count(node, count, node.type(0)),
                    "the words that hold its count of codes");
  Dims result = node.shape(0);
  result[node.axis()] = count;
  node.set_shape(0, result);
}

void dequantize_packed(const NodeView& node) {
  const Attributes& given = node.attributes();
  const DType type = given.element_type("output_dtype");
  if (!is_floating(type)) throw Fault::malformed(format("cannot dequantize to {}", type));
  node.set_type(0, type);
  node.require_type(0, is_uint8, "type uint8");
  const GgufFormat& block = gguf_format(given.text("format"));
  const Dims shape = to_dims(given.required<Shape>("shape"));
  node.require_non_negative(shape, "shape");
  if (shape.empty() || mod(shape.back(), block.elements) != 0)
    throw Fault::malformed(
        format("needs a shape that ends in a multiple of {}, but has {}", block.elements, shape));
  node.require_shape(0, {floor_div(product(shape), block.elements) * block.bytes});
  node.set_shape(0, shape);
}

}  // namespace

CodeGroups code_groups(const NodeView& node) {
  const Attributes& given = node.attributes();
  const auto malformed = [] {
    return Fault::malformed(
        "needs either 1 to 8 bits, or a radix of 2 to 256 and a group_size that fit 63 bits");
  };
  if (given.has("bits")) {
    const int64_t bits = given.positive("bits");
    if (bits > 8 || given.has("radix") || given.has("group_size")) throw malformed();
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = given.integer("radix");
  const int64_t size = given.positive("group_size");
  if (radix < 2 || radix > 256) throw malformed();
  int64_t values = 1;
  for (int64_t i = 0; i < size; ++i) {
    if (__builtin_mul_overflow(values, radix, &values)) throw malformed();
  }
  return {radix, size, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(values - 1)))};
}

std::vector<Rule> packing_rules() {
  return {
      {"DequantizePacked", dequantize_packed},
      {"Pack", pack},
      {"Unpack", unpack},
  };
}

}  // namespace onnxrun
