// Operators that draw random numbers.
#include "graph/core/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void bernoulli(const NodeView& node) {
  node.require_floating(0);
  node.set_type(0, node.attributes().element_type("dtype", node.type(0)));
  node.set_shape(0, node.shape(0));
}

DType drawn_type(const NodeView& node, std::optional<DType> fallback = {}) {
  const DType type = node.attributes().element_type("dtype", fallback);
  if (is_floating(type)) return type;
  Fault fault(format("can draw only floating-point numbers, and not {}", type));
  fault.help = "set its attribute dtype";
  throw fault;
}

void random_like(const NodeView& node) {
  node.set_type(0, drawn_type(node, node.type(0)));
  node.set_shape(0, node.shape(0));
}

void random(const NodeView& node) {
  const Dims result = to_dims(node.attributes().required<Shape>("shape"));
  node.require_non_negative(result, "shape");
  node.set_fact(0, {drawn_type(node), result});
}

void multinomial(const NodeView& node) {
  node.set_type(0, node.attributes().element_type("dtype"));
  node.require_floating(0);
  node.require_rank(0, 2);
  node.require({Requirement::Kind::at_least, node.size({0, 1}), 1},
               [] { return Fault("has no classes to draw from", {{0, 1}}); });
  node.set_shape(0, {node.size({0, 0}), node.attributes().positive("sample_size")});
}

void dropout(const NodeView& node) {
  if (!node.attributes().flag("mask_has_type_of_data")) node.set_type(1, DType::boolean);
  for (size_t i = 1; i < node.input_count(); ++i) {
    if (node.has_input(i)) node.require_single(i);
  }
  node.set_shape(0, node.shape(0));
  node.set_shape(1, node.shape(0));
}

}  // namespace

std::vector<Rule> random_rules() {
  return {
      {"Bernoulli", bernoulli},           {"Dropout", dropout},
      {"Multinomial", multinomial},       {"RandomNormal", random},
      {"RandomNormalLike", random_like},  {"RandomUniform", random},
      {"RandomUniformLike", random_like},
  };
}

}  // namespace onnxrun
