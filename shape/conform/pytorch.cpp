// ONNX's operators, used with the meanings that their namesakes have in PyTorch.
#include <algorithm>

#include "shape/conform/menders.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// alpha * A B + beta * C, over the last axis of A.
void spell_dense_layer(Mending& gemm) {
  const GemmParameters given = gemm_parameters(gemm.node.attributes);
  const auto scaled = [&](ValueId id, float factor) {
    return factor == 1 ? id : gemm.add("Mul", {id, gemm.scalar(factor, gemm.type(0))});
  };
  const ValueId a = gemm.node.input(0);
  const ValueId c = gemm.node.input(2);
  ValueId b = gemm.node.input(1);
  b = scaled(given.transposes_b ? gemm.add("Transpose", {b}) : b, given.alpha);
  if (c == no_value) return gemm.become("MatMul", {a, b});
  gemm.become("Add", {gemm.add("MatMul", {a, b}), scaled(c, given.beta)});
}

/// Whether the node's result is declared a matrix, or else no output of the model has more axes.
bool is_declared_flat(const Mending& mending) {
  const Model& model = mending.model();
  const auto shape_of = [&](ValueId id) { return model.values[id].declared.shape; };
  if (const auto own = shape_of(mending.node.output(0))) return own->size() == 2;
  return std::ranges::all_of(model.graph.outputs,
                             [&](ValueId id) { return shape_of(id) && shape_of(id)->size() <= 2; });
}

}  // namespace

void keep_size_in_expand(Mending& mending) {
  if (!mending.node.is("Expand") || mending.type(1) != DType::int64) return;
  const auto sizes = mending.fact(1).values.value_or(std::vector<Element>{});
  const auto first = std::ranges::find(sizes, Dim(-1), &Element::numerator);
  // A new axis has no size to keep.
  if (first == sizes.end() || std::cmp_greater(sizes.end() - first, mending.rank(0).value_or(0)) ||
      std::ranges::any_of(sizes,
                          [](const Element& size) { return size.numerator.bounds().high < -1; }))
    return;
  mending.report(format("has -1 in its shape {}, where ONNX keeps a size by 1",
                        values_to_string(mending.fact(1))),
                 "-1 becomes 1");
  mending.set_input(1, mending.add("Abs", {mending.node.input(1)}));
}

void spare_wide_axes_in_squeeze(Mending& mending) {
  Node& node = mending.node;
  if (!node.is("Squeeze") || !mending.rank(0)) return;
  const Fact data = mending.fact(0);
  const Fact list = mending.fact(1);
  if (node.input(1) != no_value && !list.has_known_values()) return;
  const std::array inputs = {&data, node.input(1) != no_value ? &list : nullptr};
  Shape kept;
  std::vector<std::string> wide;
  for (const size_t axis :
       NodeView(node, inputs).axes(1, data.shape->size()).value_or(std::vector<size_t>{})) {
    const Dim& size = (*data.shape)[axis];
    if (provably_different(size, 1)) {
      wide.push_back(format("axis {} of size {}", axis, size));
    } else {
      kept.push_back(static_cast<int64_t>(axis));
    }
  }
  if (wide.empty()) return;
  mending.report(format("names {}, which PyTorch passes over and ONNX refuses", enumerate(wide)),
                 kept.empty() ? "it becomes an Identity" : format("its axes become {}", kept));
  if (kept.empty()) return mending.become("Identity", {node.input(0)});
  if (node.input(1) == no_value) return node.attributes.set("axes", kept);
  mending.set_input(1, mending.integers(kept));
}

void give_gemm_a_matrix(Mending& mending) {
  const Node& node = mending.node;
  if (!node.is("Gemm") || mending.rank(0).value_or(2) == 2 || mending.rank(0) == 0 ||
      mending.rank(1) != 2 || node.attributes.flag("transA") || node.output(0) == no_value)
    return;
  const Dims a = mending.fact(0).shape.value();
  const Dim depth = mending.fact(1).shape.value()[node.attributes.flag("transB") ? 1 : 0];
  const auto flatten = [&](int64_t axis) {
    mending.set_input(0, mending.add("Flatten", {node.input(0)}, {{"axis", axis}}));
  };
  if (a.size() == 1) {
    mending.report("gets a vector as A, where ONNX needs a matrix", "A becomes a row");
    return flatten(0);
  }
  const std::string complaint = format("gets {} as A, where ONNX needs a matrix", a);
  const bool may_flatten = product(a, 1) == depth;
  const bool may_be_dense = a.back() == depth || (a.size() == 3 && !a.back().is_number());
  if (may_be_dense && !(may_flatten && is_declared_flat(mending))) {
    mending.report(complaint, "it becomes a MatMul over the last axis, as in PyTorch's Linear");
    spell_dense_layer(mending);
  } else if (may_flatten) {
    mending.report(complaint, "A is flattened behind its first axis, as in Caffe's InnerProduct");
    flatten(1);
  }
}

}  // namespace onnxrun
