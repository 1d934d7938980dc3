// Operators that take or make indices.
#include "graph/core/types.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using Index = std::vector<int64_t>;

void require_indices(const NodeView& node) {
  node.require_type(
      1, [](DType type) { return type == DType::int64 || type == DType::int32; },
      "type int32 or int64");
}

void require_within(const NodeView& node, size_t axis) {
  const Shape indices = numbers(node.integers(1));
  if (indices.empty()) return;
  const auto reach = [](int64_t index) { return index < 0 ? ~index : index; };
  const int64_t farthest = std::ranges::max(indices, {}, reach);
  const Dim& size = node.size({0, axis});
  node.require({Requirement::Kind::at_least, size - 1, reach(farthest)}, [&] {
    return Fault(format("got index {}, but axis {} of its data has size {}", farthest, axis, size),
                 {{0, axis}});
  });
}

void gather(const NodeView& node) {
  require_indices(node);
  const auto axis = static_cast<ptrdiff_t>(node.axis());
  Dims result = node.shape(0);
  result.insert(result.erase(result.begin() + axis), node.shape(1).begin(), node.shape(1).end());
  node.set_shape(0, result);
  if (node.input(1).has_known_values()) require_within(node, axis);

  node.compute_values(0, {0, 1}, [&](Index at) -> std::optional<Element> {
    const auto first = at.begin() + axis;
    const auto last = first + static_cast<ptrdiff_t>(node.rank(1));
    const Dim& index = node.value_at(1, {first, last}).numerator;
    if (!index.is_number()) return std::nullopt;
    const int64_t size = node.shape(0)[axis].number();
    const int64_t position = index.number() + (index.number() < 0 ? size : 0);
    if (position < 0 || position >= size) throw index_out_of_range(index.number(), axis, size);
    at.insert(at.erase(first, last), position);
    return node.value_at(0, at);
  });
}

/// Each element of the indices stands for one of the data.
void require_element_indices(const NodeView& node) {
  require_indices(node);
  node.require_rank(1, node.rank(0));
  const size_t indexed = node.axis();
  for (size_t axis = 0; axis < node.rank(0); ++axis) {
    if (axis == indexed) continue;
    const Dim& have = node.size({0, axis});
    const Dim& needed = node.size({1, axis});
    node.require({Requirement::Kind::at_least, have, needed}, [&] {
      return Fault(
          format("has {} indices along axis {}, where the data has only {}", needed, axis, have),
          {{0, axis}, {1, axis}});
    });
  }
}

void gather_elements(const NodeView& node) {
  require_element_indices(node);
  node.set_shape(0, node.shape(1));
}

void scatter_elements(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  node.require_type_of(2, 0);
  require_element_indices(node);
  node.require_shape(2, node.shape(1));
}

void tensor_scatter(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  node.require_type_of(1, 0);
  const size_t axis = node.axis();
  if (axis == 0) throw Fault("cannot write along axis 0, which is the batch");
  node.require_rank(1, node.rank(0));
  Dims update = node.shape(0);
  update[axis] = node.size({1, axis});
  node.require_shape(1, update);
  node.require({Requirement::Kind::at_least, node.size({0, axis}), update[axis]}, [&] {
    return Fault(
        format("cannot write {} positions into a cache of {}", update[axis], node.size({0, axis})),
        {{1, axis}, {0, axis}});
  });
  node.require_integer(2);
  node.require_shape(2, {node.size({0, 0})});
}

void reverse_sequence(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  const int64_t batch = node.attributes().integer("batch_axis");
  const int64_t time = node.attributes().integer("time_axis");
  if ((batch != 0 && batch != 1) || time != 1 - batch)
    throw Fault::malformed(format(
        "has batch_axis {} and time_axis {}, but one must be 0 and the other 1", batch, time));
  node.require_min_rank(0, 2);
  node.require_integer(1);
  node.require_shape(1, {node.shape(0)[batch]});
}

void one_hot(const NodeView& node) {
  node.set_type(0, node.type(2));
  node.require_single(1);
  const Dim values = product(node.shape(2));
  node.require({Requirement::Kind::equal, values, 2}, [&] {
    return Fault(format("needs an off value and an on value, but has {}", values));
  });
  const Dims depth = node.whole_numbers(1);
  node.require_non_negative(depth, "depth");
  Dims result = node.shape(0);
  const size_t axis = normalize_axis(node.attributes().integer("axis"), result.size() + 1);
  result.insert(result.begin() + static_cast<ptrdiff_t>(axis), depth[0]);
  node.set_shape(0, result);
}

/// The shape of what tuples of indices pick out of the data.
Dims picked_shape(const NodeView& node) {
  require_indices(node);
  const int64_t shared = batch_dims(node);
  if (shared < 0) throw Fault::malformed(format("has batch_dims {}", shared));
  node.require_min_rank(1, shared + 1);
  const int64_t length = known({node.shape(1).back()})[0];
  node.require_min_rank(0, shared + length);
  for (size_t axis = 0; std::cmp_less(axis, shared); ++axis)
    node.require_equal({0, axis}, {1, axis}, "the batch sizes of data and indices");
  Dims result(node.shape(1).begin(), node.shape(1).end() - 1);
  result.insert(result.end(), node.shape(0).begin() + shared + length, node.shape(0).end());
  return result;
}

void gather_nd(const NodeView& node) { node.set_shape(0, picked_shape(node)); }

void scatter_nd(const NodeView& node) {
  node.set_shape(0, node.shape(0));
  node.require_type_of(2, 0);
  const Dims picked = picked_shape(node);
  node.require_rank(2, picked.size());
  for (size_t axis = 0; axis < picked.size(); ++axis)
    node.require_size({2, axis}, picked[axis], "as the indices pick");
}

}  // namespace

int64_t batch_dims(const NodeView& node) {
  const auto* count = node.attributes().find<int64_t>("batch_dims");
  return count != nullptr ? *count : 0;
}

Fault index_out_of_range(int64_t index, size_t axis, int64_t size) {
  Fault fault = Fault::in_data(
      format("got index {}, but axis {} of its data has size {}", index, axis, size), 1);
  if (size > 0) fault.help = format("indices must lie between {} and {}", -size, size - 1);
  return fault;
}

std::vector<Rule> index_rules() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace onnxrun
