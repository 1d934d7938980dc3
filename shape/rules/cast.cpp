// Operators that change the type of elements.
#include "graph/core/types.h"
#include "shape/facts/arithmetic.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using Index = std::vector<int64_t>;

void cast_to(const NodeView& node, DType type) {
  node.set_type(0, type);
  node.set_shape(0, node.shape(0));
  node.compute_values(
      0, {0}, [&](const Index& at) { return cast(node.value_at(0, at), node.type(0), type); });
}

void cast_rule(const NodeView& node) { cast_to(node, node.attributes().element_type("to")); }

void bit_cast(const NodeView& node) {
  const DType type = node.attributes().element_type("to");
  node.set_type(0, type);
  if (traits(type).bits != traits(node.type(0)).bits || type == DType::string)
    throw Fault(format("cannot read the bits of {} as {}", node.type(0), type));
  node.set_shape(0, node.shape(0));
}

void cast_like(const NodeView& node) { cast_to(node, node.type(1)); }

}  // namespace

std::vector<Rule> cast_rules() {
  return {
      {"BitCast", bit_cast},
      {"Cast", cast_rule},
      {"CastLike", cast_like},
  };
}

}  // namespace onnxrun
