#include <cmath>

#include "graph/core/types.h"
#include "shape/facts/arithmetic.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using enum Arithmetic;
using Index = std::vector<int64_t>;

bool is_boolean(DType type) { return type == DType::boolean; }

void same_shape(const NodeView& node) { node.set_shape(0, node.shape(0)); }

void floating(const NodeView& node) {
  node.require_floating(0);
  same_shape(node);
}

void predicate(const NodeView& node) {
  node.set_type(0, DType::boolean);
  if (!is_narrow(node.type(0))) node.require_floating(0);
  same_shape(node);
}

template <Arithmetic operation>
void unary(const NodeView& node) {
  if (operation == logical_not) node.require_type(0, is_boolean, "type bool");
  same_shape(node);
  node.compute_values(0, {0}, [&](const Index& at) {
    return compute(operation, node.type(0), node.value_at(0, at));
  });
}

void broadcasting(const NodeView& node) {
  node.require_same_type();
  node.set_shape(0, node.broadcast_inputs());
}

void fold_values(const NodeView& node, Arithmetic operation) {
  node.compute_values(0, {0}, [&](const Index& at) {
    std::optional<Element> result = node.value_at(0, at);
    for (size_t i = 1; result && i < node.input_count(); ++i) {
      if (!node.input(i).values) return std::optional<Element>();
      result = compute(operation, node.type(0), *result, node.value_at(i, at));
    }
    return result;
  });
}

template <Arithmetic operation>
void arithmetic(const NodeView& node) {
  broadcasting(node);
  fold_values(node, operation);
}

template <Arithmetic operation>
void comparison(const NodeView& node) {
  node.set_type(0, DType::boolean);
  arithmetic<operation>(node);
}

template <Arithmetic operation>
void logical(const NodeView& node) {
  node.require_type(0, is_boolean, "type bool");
  arithmetic<operation>(node);
}

void bitwise(const NodeView& node) {
  node.require_integer(0);
  broadcasting(node);
}

void mod_rule(const NodeView& node) {
  broadcasting(node);
  if (!node.attributes().flag("fmod") && is_integer(node.type(0))) fold_values(node, modulo);
}

void pow(const NodeView& node) { node.set_shape(0, node.broadcast_inputs()); }

void prelu(const NodeView& node) {
  node.require_same_type();
  node.require_stretchable(1, node.shape(0));
  same_shape(node);
}

void clip(const NodeView& node) {
  node.require_same_type();
  for (const size_t limit : {1, 2}) {
    if (node.has_input(limit)) node.require_single(limit);
  }
  same_shape(node);
  if (node.attributes().lookup("min") != nullptr) return;  // The old form, with attributes.
  node.compute_values(0, {0}, [&](const Index& at) {
    std::optional<Element> result = node.value_at(0, at);
    // Even an absent limit stops an infinity, at a value that the kernel knows.
    if (std::isinf(result->real.value_or(0))) return std::optional<Element>();
    for (const size_t limit : {1, 2}) {
      if (!result || !node.has_input(limit)) continue;
      const auto& bound = node.input(limit).values;
      if (!bound) return std::optional<Element>();
      result = compute(limit == 1 ? maximum : minimum, node.type(0), *result, bound->front());
    }
    return result;
  });
}

void where(const NodeView& node) {
  node.set_type(0, node.type(1));
  node.require_type(0, is_boolean, "type bool");
  node.require_same_type(1, 2);
  node.set_shape(0, node.broadcast_inputs());
  node.compute_values(0, {0, 1, 2}, [&](const Index& at) -> std::optional<Element> {
    const Dim& condition = node.value_at(0, at).numerator;
    if (condition.is_number()) return node.value_at(condition == 0 ? 2 : 1, at);
    if (is_floating(node.type(1))) return std::nullopt;
    try {
      return Element{
          select(condition, node.value_at(1, at).numerator, node.value_at(2, at).numerator)};
    } catch (const Fault&) {
      return std::nullopt;  // The two are too far apart to subtract.
    }
  });
}

}  // namespace

std::vector<Rule> elementwise_rules() {
  std::vector<Rule> rules = {
      {"Abs", unary<absolute>},
      {"Add", arithmetic<add>},
      {"And", logical<logical_and>},
      {"BitShift", bitwise},
      {"BitwiseAnd", bitwise},
      {"BitwiseNot", bitwise},
      {"BitwiseOr", bitwise},
      {"BitwiseXor", bitwise},
      {"Ceil", unary<Arithmetic::ceil>},
      {"Clip", clip},
      {"Div", arithmetic<divide>},
      {"Equal", comparison<equal_to>},
      {"Erf", same_shape},
      {"Floor", unary<Arithmetic::floor>},
      {"Greater", comparison<greater>},
      {"GreaterOrEqual", comparison<greater_or_equal>},
      {"IsInf", predicate},
      {"IsNaN", predicate},
      {"Less", comparison<less>},
      {"LessOrEqual", comparison<less_or_equal>},
      {"Max", arithmetic<maximum>},
      {"Mean", broadcasting},
      {"Min", arithmetic<minimum>},
      {"Mod", mod_rule},
      {"Mul", arithmetic<multiply>},
      {"Neg", unary<negate>},
      {"Not", unary<logical_not>},
      {"Or", logical<logical_or>},
      {"Pow", pow},
      {"PRelu", prelu},
      {"Relu", same_shape},
      {"Shrink", same_shape},
      {"Sign", same_shape},
      {"Sqrt", unary<square_root>},
      {"Sub", arithmetic<subtract>},
      {"Sum", arithmetic<add>},
      {"Where", where},
      {"Xor", logical<logical_xor>},
  };
  for (const char* op : {"Acos",  "Acosh",       "Asin",      "Asinh",
                         "Atan",  "Atanh",       "Celu",      "Cos",
                         "Cosh",  "Elu",         "Exp",       "Expm1",
                         "Gelu",  "HardSigmoid", "HardSwish", "LeakyRelu",
                         "Log",   "Log1p",       "Mish",      "Reciprocal",
                         "Round", "ScaledTanh",  "Selu",      "Sigmoid",
                         "Sin",   "Sinh",        "Softplus",  "Softsign",
                         "Swish", "Tan",         "Tanh",      "ThresholdedRelu"}) {
    rules.push_back({op, floating});
  }
  return rules;
}

}  // namespace onnxrun
