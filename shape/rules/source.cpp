// Operators that make a tensor out of sizes.
#include <cmath>

#include "graph/core/types.h"
#include "shape/facts/arithmetic.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using Index = std::vector<int64_t>;

void shape(const NodeView& node) {
  node.set_type(0, DType::int64);
  node.set_shape(0, {Dim::unknown()});
  const auto rank = std::ssize(node.shape(0));
  const auto bound = [&](std::string_view name) {
    const auto* axis = node.attributes().find<int64_t>(name);
    return axis != nullptr ? std::clamp<int64_t>(*axis < 0 ? *axis + rank : *axis, 0, rank) : rank;
  };
  std::vector<Element> sizes;
  for (int64_t axis = bound("start"); axis < bound("end"); ++axis) {
    sizes.push_back({node.shape(0)[axis]});
  }
  node.set_shape(0, {std::ssize(sizes)});
  node.set_values(0, sizes);
}

void size(const NodeView& node) {
  node.set_type(0, DType::int64);
  node.set_shape(0, {});
  node.set_values(0, {{Element{product(node.shape(0))}}});
}

void constant_of_shape(const NodeView& node) {
  const auto* given = node.attributes().find<Tensor>("value");
  if (given != nullptr && given->size() != 1) throw Fault::malformed("needs exactly one value");
  const Fact fill =
      given != nullptr ? Fact::of(*given) : Fact{DType::float32, {}, {{Element{.real = 0}}}};
  node.set_type(0, fill.type);
  const Dims result = node.integers(0);
  for (const Dim& size : result) {
    node.require({Requirement::Kind::at_least, size, 0},
                 [&] { return Fault(format("cannot make a tensor of shape {}", result)); });
  }
  node.set_shape(0, result);
  if (fill.values) node.compute_values(0, {}, [&](const Index&) { return fill.values->front(); });
}

Dim count_steps(const Dim& distance, const Dim& delta) {
  if (delta == 0) throw Fault("has a step of 0");
  return max(ceil_div(distance, delta), 0);
}

Dim count_real_steps(const NodeView& node) {
  for (size_t i = 0; i < 3; ++i) {
    if (!node.input(i).values) return Dim::unknown();
  }
  const auto value = [&](size_t i) { return node.input(i).values->front(); };
  if (value(2).real == 0) throw Fault("has a step of 0");
  if (value(0).real && value(1).real && value(2).real) {
    const double steps = std::ceil((*value(1).real - *value(0).real) / *value(2).real);
    if (!(steps < 0x1p62)) throw Fault("would never end");
    return static_cast<int64_t>(std::max(steps, 0.0));
  }
  // The count is taken in double precision, whatever the type.
  auto steps = compute(Arithmetic::subtract, DType::float64, value(1), value(0));
  if (steps) steps = compute(Arithmetic::divide, DType::float64, *steps, value(2));
  if (steps) steps = compute(Arithmetic::ceil, DType::float64, *steps);
  if (steps) steps = cast(*steps, DType::float64, DType::int64);
  return steps ? max(steps->numerator, 0) : Dim::unknown();
}

void range(const NodeView& node) {
  node.set_shape(0, {Dim::unknown()});
  node.require_same_type();
  for (size_t i = 0; i < 3; ++i) node.require_single(i);
  if (is_floating(node.type(0))) {
    node.set_shape(0, {count_real_steps(node)});
    return;
  }
  const Dim start = node.integer(0);
  const Dim delta = node.integer(2);
  node.set_shape(0, {count_steps(node.integer(1) - start, delta)});
  node.compute_values(0, {0, 2}, [&](const Index& at) { return Element{start + (delta * at[0])}; });
}

void eye_like(const NodeView& node) {
  node.set_type(0, node.attributes().element_type("dtype", node.type(0)));
  node.set_shape(0, node.shape(0));
  node.require_rank(0, 2);
}

}  // namespace

std::vector<Rule> source_rules() {
  return {
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"Range", range},
      {"Shape", shape},
      {"Size", size},
  };
}

}  // namespace onnxrun
