// Operators that give the same elements another shape.
#include <algorithm>

#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

void set_reshaped(const NodeView& node, Dims shape) {
  node.set_shape(0, std::move(shape));
  node.set_values(0, node.input(0).values);
}

bool depends_on_empty_input(const Dim& size) {
  return std::ranges::any_of(size.symbols(), [](const Dim& x) { return x.bounds().low == 0; });
}

/// A Reshape's target, read against its data.
class Target {
 public:
  explicit Target(const NodeView& node)
      : node_(node), data_(node.shape(0)), zero_copies_(!node.attributes().flag("allowzero")) {
    if (node.has_input(1) && node.rank(1) > 1) node.require_rank(1, 1);
    const auto list = node.list("shape", 1);
    if (!list) throw Fault::malformed("lacks its target");
    entries_ = *list;
    for (size_t axis = 0; axis < entries_.size(); ++axis) sizes_.push_back(read(axis));
  }

  Dims resolve() && {
    if (!inferred_) {
      node_.require({equal, product(data_), product(sizes_)}, [&] { return mismatch(); });
      return sizes_;
    }
    // Copied axes cancel, so -1 keeps its meaning in an empty batch.
    Dim have = 1;
    Dim rest = 1;
    for (size_t axis = 0; axis < std::max(data_.size(), sizes_.size()); ++axis) {
      if (axis != inferred_ && is_kept(axis) && zero_copies_) continue;
      if (axis < data_.size()) have = have * data_[axis];
      if (axis < sizes_.size() && axis != inferred_) rest = rest * sizes_[axis];
    }
    node_.require({at_least, rest, 1}, [&] {
      return Fault(
          format("cannot tell what -1 stands for in {}, since another size is 0", entries_));
    });
    const Dim quotient = floor_div(have, rest);
    node_.require({equal, quotient * rest, have}, [&] { return mismatch(); });
    sizes_[*inferred_] = quotient;
    return sizes_;
  }

 private:
  bool is_kept(size_t axis) const {
    return axis < data_.size() && axis < sizes_.size() && sizes_[axis] == data_[axis];
  }

  Dim read(size_t axis) {
    const Dim& entry = entries_[axis];
    if (entry == -1) {
      if (inferred_) throw Fault(format("has more than one -1 in its target {}", entries_));
      inferred_ = axis;
      return entry;
    }
    node_.require({at_least, entry, -1}, [&] {
      return Fault(format("has the size {} in its target {}", entry, entries_));
    });
    if (axis < data_.size() && entry == data_[axis]) return entry;
    if (node_.takes_sizes_literally() && entry.is_closed() && !entry.is_number() &&
        !provably_at_least(entry, zero_copies_ ? 1 : 0) && !depends_on_empty_input(entry)) {
      node_.require({at_least, entry, zero_copies_ ? 1 : 0}, [&] {
        return Fault(format("has the size {} in its target {}", entry, entries_));
      });
      return entry;
    }
    if (!provably_at_least(entry, 0)) return Dim::unknown();  // It could still be -1.
    if (!zero_copies_) return entry;
    if (axis < data_.size()) return select(is_less(0, entry), entry, data_[axis]);
    node_.require({at_least, entry, 1}, [&] {
      return Fault(format("cannot copy axis {} for the 0 in {}: the data has rank {}", axis,
                          entries_, data_.size()));
    });
    return entry;
  }

  Fault mismatch() const {
    const Dim count = product(data_);
    Fault fault(inferred_
                    ? format("cannot divide {} elements into pieces of {}", count, -product(sizes_))
                    : format("cannot turn {} elements into {}", count, product(sizes_)));
    if (sizes_ != entries_) fault.reading = to_string(sizes_);
    for (size_t axis = 0; zero_copies_ && axis < entries_.size(); ++axis) {
      if (entries_[axis] == 0) fault.blamed.push_back({0, axis});
    }
    if (!fault.blamed.empty()) {
      fault.cause = "a 0 in the target copies the data's size on that axis";
      return fault;
    }
    for (size_t axis = 0; axis < data_.size(); ++axis) fault.blamed.push_back({0, axis});
    return fault;
  }

  const NodeView& node_;
  const Dims& data_;
  bool zero_copies_;
  Dims entries_;
  Dims sizes_;  ///< The entries, with each 0 replaced by what it copies.
  std::optional<size_t> inferred_;
};

void reshape(const NodeView& node) { set_reshaped(node, Target(node).resolve()); }

void identity(const NodeView& node) {
  node.set_fact(0, node.input(0));
  node.shape(0);
}

/// Makes the broadcasting of old opsets, which begins at an axis, that of today.
void align(const NodeView& node) {
  Dims result = node.shape(0);
  // It may begin just past the end: a scalar does so, and a PRelu's slope on a vector.
  const int64_t given = node.attributes().integer("axis");
  const size_t rank = node.rank(1);
  const size_t axis =
      given == 0 || given == 1 || std::cmp_equal(given, rank) ? given : normalize_axis(given, rank);
  while (axis + result.size() < rank) result.emplace_back(1);
  set_reshaped(node, result);
}

void flatten(const NodeView& node) {
  const Dims& data = node.shape(0);
  const bool at_end = node.attributes().integer("axis") == std::ssize(data);
  const size_t axis = at_end ? data.size() : node.axis();
  set_reshaped(node, {product(data, 0, axis), product(data, axis)});
}

void squeeze(const NodeView& node) {
  const Dims& data = node.shape(0);
  const auto axes = node.axes(1, data.size());
  Dims result;
  for (size_t axis = 0; axis < data.size(); ++axis) {
    if (!axes || axes->empty()) {
      if (data[axis] == 1) continue;
      if (!provably_different(data[axis], 1)) throw Undetermined();
    } else if (std::ranges::count(*axes, axis) > 0) {
      node.require_size({0, axis}, 1, "to be squeezed away");
      continue;
    }
    result.push_back(data[axis]);
  }
  set_reshaped(node, result);
}

void unsqueeze(const NodeView& node) {
  const auto listed = node.list("axes", 1);
  if (!listed) throw Fault::malformed("lacks its axes");
  Dims result = node.shape(0);
  std::vector<size_t> axes = node.axes(1, result.size() + listed->size()).value();
  std::ranges::sort(axes);
  for (const size_t axis : axes) result.insert(result.begin() + static_cast<ptrdiff_t>(axis), 1);
  set_reshaped(node, result);
}

}  // namespace

std::vector<Rule> reshape_rules() {
  return {
      {"Flatten", flatten},          {"Identity", identity},   {"Reshape", reshape},
      {"Squeeze", squeeze},          {"Unsqueeze", unsqueeze}, {"onnxrun.Align", align},
      {"onnxrun.Reorder", identity},
  };
}

}  // namespace onnxrun
