#include "shape/search/merges.h"

#include <algorithm>
#include <map>

namespace onnxrun {
namespace {

constexpr size_t most_shapes = 16;
constexpr int most_reshapes_followed = 16;

/// Deals the sizes out to the axes of `shape`, in order. Gives nothing if they do not line up.
std::optional<std::vector<Dims>> regroup(Dims sizes, const Dims& shape) {
  std::vector<Dims> groups;
  auto next = sizes.begin();
  for (Dim need : shape) {
    for (Dims& group = groups.emplace_back(); need != 1;) {
      if (next == sizes.end()) return std::nullopt;
      if (const auto rest = exact_quotient(need, *next)) {
        group.push_back(*next++);
        need = *rest;
      } else if (const auto left = exact_quotient(*next, need)) {
        group.push_back(std::exchange(need, 1));
        *next = *left;
      } else {
        return std::nullopt;
      }
    }
  }
  return groups;
}

class Nesting {
 public:
  explicit Nesting(const Surroundings& around) : around_(around) {}

  Dims of(ValueId id, int depth) {
    Dims sizes;
    for (size_t axis = 0; axis < around_.facts[id].shape.value().size(); ++axis) {
      for (const Dim& size : of(TensorAxis{id, axis}, depth)) {
        // Numbers side by side can be cut anywhere.
        if (size.is_number() && !sizes.empty() && sizes.back().is_number()) {
          sizes.back() = sizes.back() * size;
        } else if (size != 1) {
          sizes.push_back(size);
        }
      }
    }
    return sizes;
  }

 private:
  Dims of(TensorAxis at, int depth) {
    const Dim& size = around_.facts[at.value].shape.value()[at.axis];
    if (size.is_symbol() || !around_.trace.affects(size) || depth == 0) return {size};
    const auto [made, axis] = around_.history.skip_to_reshape(at);
    const Node* reshape = around_.history.producer(made);
    if (reshape == nullptr || !is_reshape(*reshape) || !around_.facts[reshape->input(0)].shape)
      return {size};
    if (!groups_.contains(made)) {
      groups_[made] = regroup(of(reshape->input(0), depth - 1), around_.facts[made].shape.value());
    }
    return groups_[made] ? (*groups_[made])[axis] : Dims{size};
  }

  const Surroundings& around_;
  std::map<ValueId, std::optional<std::vector<Dims>>> groups_;
};

/// The axes of `before` that make up one of `after`, with those of size 1 that have no other home.
std::vector<size_t> source_axes(const Dims& before, const Dims& after, size_t axis) {
  const size_t later = after.size() - axis - 1;
  std::vector<size_t> axes;
  for (size_t i = 0; i < before.size(); ++i) {
    if (axes.empty() &&
        (product(before, 0, i) != product(after, 0, axis) || (before[i] == 1 && i < axis)))
      continue;
    const bool is_complete = !axes.empty() && product(before, 0, i) == product(after, 0, axis + 1);
    if (is_complete && (before[i] != 1 || before.size() - i <= later)) return axes;
    axes.push_back(i);
  }
  return product(before) == product(after, 0, axis + 1) ? axes : std::vector<size_t>{};
}

/// The latest Reshape that made this axis out of several, and those.
std::pair<const Node*, std::vector<TensorAxis>> last_merge(TensorAxis at,
                                                           const Surroundings& around) {
  for (int followed = 0; followed < most_reshapes_followed; ++followed) {
    at = around.history.skip_to_reshape(at);
    const Node* reshape = around.history.producer(at.value);
    if (reshape == nullptr || !is_reshape(*reshape)) break;
    const auto& before = around.facts[reshape->input(0)].shape;
    if (!before) break;
    std::vector<TensorAxis> sources;
    for (const size_t axis : source_axes(*before, around.facts[at.value].shape.value(), at.axis)) {
      sources.push_back({reshape->input(0), axis});
    }
    if (sources.size() != 1) return {reshape, sources};
    at = sources[0];
  }
  return {};
}

}  // namespace

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

Dims nested_sizes(ValueId id, const Surroundings& around) {
  return Nesting(around).of(id, most_reshapes_followed);
}

std::vector<EarlierShape> earlier_shapes(ValueId id, const Surroundings& around) {
  std::vector<std::vector<TensorAxis>> found(1);
  for (size_t axis = 0; axis < around.facts[id].shape.value().size(); ++axis)
    found[0].push_back({id, axis});
  std::vector<EarlierShape> shapes;
  for (size_t i = 0; i < std::min(found.size(), most_shapes); ++i) {
    for (ptrdiff_t axis = 0; axis < std::ssize(found[i]); ++axis) {
      const auto [merger, sources] = last_merge(found[i][axis], around);
      std::vector<TensorAxis> axes = found[i];
      axes.insert(axes.erase(axes.begin() + axis), sources.begin(), sources.end());
      if (sources.empty() || std::ranges::count(found, axes) > 0) continue;
      Dims shape;
      for (const TensorAxis at : axes)
        shape.push_back(around.facts[at.value].shape.value()[at.axis]);
      shapes.push_back({shape, merger});
      found.push_back(axes);
    }
  }
  return shapes;
}

}  // namespace onnxrun
