#include "shape/facts/arithmetic.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

bool is_global_pool(const NodeView& node) { return node.node().op.starts_with("Global"); }

void reduce(const NodeView& node) {
  const std::vector<bool> reduced = reduced_axes(node);
  const bool keep = is_global_pool(node) || node.attributes().flag("keepdims");
  Dims result;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (keep || !reduced[axis]) result.push_back(reduced[axis] ? 1 : node.size({0, axis}));
  }
  node.set_shape(0, result);
}

/// Exporters reduce shapes, mostly to count elements.
template <Arithmetic operation>
void reduce_with_values(const NodeView& node) {
  reduce(node);
  const auto& values = node.input(0).values;
  if (!values || values->empty() || values->front().real) return;
  if (std::ranges::count(reduced_axes(node), false) > 0) return;
  std::optional<Element> total = values->front();
  for (size_t i = 1; total && i < values->size(); ++i) {
    total = compute(operation, node.type(0), *total, (*values)[i]);
  }
  if (total) node.set_values(0, {{*total}});
}

void arg_reduce(const NodeView& node) {
  node.set_type(0, DType::int64);
  const InputAxis at{0, node.axis()};
  node.require({Requirement::Kind::at_least, node.size(at), 1}, [&] {
    return Fault(format("has nothing to choose from: axis {} is empty", at.axis), {at});
  });
  reduce(node);
}

void cumulative(const NodeView& node) {
  const Dim axis = node.integer(1);
  if (axis.is_number()) normalize_axis(axis.number(), node.rank(0));
  node.set_shape(0, node.shape(0));
}

void log_cumulative(const NodeView& node) {
  node.require_floating(0);
  node.axis();
  node.set_shape(0, node.shape(0));
}

}  // namespace

std::vector<bool> reduced_axes(const NodeView& node) {
  std::vector<bool> reduced(node.rank(0), false);
  if (is_global_pool(node)) {
    node.require_min_rank(0, 2);
    std::fill(reduced.begin() + 2, reduced.end(), true);
  } else if (node.node().op.starts_with("Arg")) {
    reduced[node.axis()] = true;
  } else if (const auto axes = node.list("axes", 1); axes && !axes->empty()) {
    for (const int64_t axis : known(*axes)) reduced[normalize_axis(axis, node.rank(0))] = true;
  } else if (!node.attributes().flag("noop_with_empty_axes")) {
    reduced.flip();
  }
  return reduced;
}

std::vector<Rule> reduction_rules() {
  return {
      {"ArgMax", arg_reduce},
      {"ArgMin", arg_reduce},
      {"CumProd", cumulative},
      {"CumSum", cumulative},
      {"GlobalAveragePool", reduce},
      {"GlobalMaxPool", reduce},
      {"LogCumSumExp", log_cumulative},
      {"ReduceL1", reduce},
      {"ReduceL2", reduce},
      {"ReduceLogSum", reduce},
      {"ReduceLogSumExp", reduce},
      {"ReduceMax", reduce_with_values<Arithmetic::maximum>},
      {"ReduceMean", reduce},
      {"ReduceMin", reduce_with_values<Arithmetic::minimum>},
      {"ReduceProd", reduce_with_values<Arithmetic::multiply>},
      {"ReduceSum", reduce_with_values<Arithmetic::add>},
      {"ReduceSumSquare", reduce},
  };
}

}  // namespace onnxrun
