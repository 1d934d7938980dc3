// Operators that take or make indices.
#include "graph/types.h"
#include "shape/geometry.h"
#include "shape/rules/families.h"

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
  const auto axis = static_cast<ptrdiff_t>(node.axis(0));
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

void gather_elements(const NodeView& node) {
  require_indices(node);
  node.require_rank(1, node.rank(0));
  const size_t indexed = node.axis(0);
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
  node.set_shape(0, node.shape(1));
}

/// The shape of what tuples of indices pick out of the data.
Dims picked_shape(const NodeView& node) {
  require_indices(node);
  const int64_t shared = node.attributes().integer("batch_dims", 0);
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

void non_zero(const NodeView& node) {
  node.set_type(0, DType::int64);
  node.set_shape(0, {std::ssize(node.shape(0)), Dim::unknown()});
}

}  // namespace

Fault index_out_of_range(int64_t index, size_t axis, int64_t size) {
  Fault fault = Fault::in_data(
      format("got index {}, but axis {} of its data has size {}", index, axis, size), 1);
  if (size > 0) fault.help = format("indices must lie between {} and {}", -size, size - 1);
  return fault;
}

std::vector<Rule> index_rules() {
  return {
      {"Gather", "data indices", gather},
      {"GatherElements", "data indices", gather_elements},
      {"GatherND", "data indices", gather_nd},
      {"NonZero", "X", non_zero},
      {"ScatterND", "data indices updates", scatter_nd},
  };
}

}  // namespace onnxrun
