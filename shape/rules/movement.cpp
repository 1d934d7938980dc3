// Operators that copy elements to places that sizes and attributes alone decide.
#include <numeric>

#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;
using Index = std::vector<int64_t>;

void require_length(const Dims& list, std::string_view what, size_t wanted) {
  if (list.size() == wanted) return;
  throw Fault(format("needs {} in {}, but has {}",
                     count_of(static_cast<int64_t>(wanted), "entry", "entries"), what, list));
}

/// The axes that input `i` or the attribute lists, or else the first `count`.
std::vector<size_t> listed_axes(const NodeView& node, size_t i, size_t count) {
  if (auto axes = node.axes(i, node.rank(0))) return *axes;
  if (count > node.rank(0)) node.require_min_rank(0, count);
  std::vector<size_t> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void transpose(const NodeView& node) {
  const std::vector<size_t> perm = permutation(node);
  Dims result;
  for (const size_t axis : perm) result.push_back(node.size({0, axis}));
  node.set_shape(0, result);
  node.compute_values(0, {0}, [&](const Index& at) {
    Index source(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) source[perm[axis]] = at[axis];
    return node.value_at(0, source);
  });
}

void concat_values(const NodeView& node, size_t axis) {
  bool any_known = false;
  for (size_t i = 0; i < node.input_count(); ++i) any_known |= node.input(i).values.has_value();
  if (!any_known) return;
  node.compute_values(0, {}, [&](Index at) -> std::optional<Element> {
    size_t i = 0;
    for (; node.size({i, axis}).is_number() && at[axis] >= node.size({i, axis}).number(); ++i) {
      at[axis] -= node.size({i, axis}).number();
    }
    if (!node.input(i).has_known_shape()) return std::nullopt;
    if (node.input(i).values) return node.value_at(i, at);
    // A target that mixes data with constants still tells some sizes.
    if (node.type(0) != DType::int64) return std::nullopt;
    return Element{Dim::unknown({})};
  });
}

void concat(const NodeView& node) {
  node.require_same_type();
  const size_t axis = node.axis();
  Dims result = node.shape(0);
  for (size_t i = 1; i < node.input_count(); ++i) {
    if (node.rank(i) != result.size()) {
      throw Fault(format("cannot join tensors of rank {} and {}", result.size(), node.rank(i)));
    }
    for (size_t other = 0; other < result.size(); ++other) {
      if (other == axis) continue;
      const Dim& size = node.size({i, other});
      node.require({equal, result[other], size}, [&] {
        return Fault(format("joins on axis {}, so axis {} must match, but it is {} and {}", axis,
                            other, result[other], size),
                     {{0, other}, {i, other}});
      });
      result[other] = simpler(result[other], size);
    }
    result[axis] = result[axis] + node.size({i, axis});
  }
  node.set_shape(0, result);
  concat_values(node, axis);
}

Dims split_sizes(const NodeView& node, InputAxis at) {
  const Dim& total = node.size(at);
  const size_t count = node.node().outputs.size();
  const auto given = node.has_input(1) ? node.whole_numbers(1) : node.list("split", 1);
  if (given && !given->empty()) {
    require_length(*given, "split, one for each output", count);
    node.require_non_negative(*given, "split");
    node.require_size(at, std::accumulate(given->begin(), given->end(), Dim(0)),
                      "the sum of the parts");
    return *given;
  }
  const auto parts = static_cast<int64_t>(count);
  if (const auto* stated = node.attributes().find<int64_t>("num_outputs");
      stated != nullptr && *stated != parts) {
    throw Fault::malformed(
        format("has {}, which num_outputs contradicts", count_of(parts, "output")));
  }
  const auto uneven = [&] {
    return Fault(format("cannot split {} into {} parts", total, count), {at});
  };
  if (node.attributes().flag("needs_equal_parts")) {
    node.require({equal, mod(total, parts), 0}, uneven);
    return Dims(count, floor_div(total, parts));
  }
  Dims sizes(count, ceil_div(total, parts));
  sizes.back() = total - (sizes.back() * (parts - 1));
  node.require({at_least, sizes.back(), 0}, uneven);
  return sizes;
}

void split(const NodeView& node) {
  const size_t axis = node.axis();
  Dims result = node.shape(0);
  Dim offset = 0;
  for (size_t output = 0; const Dim& size : split_sizes(node, {0, axis})) {
    result[axis] = size;
    node.set_shape(output, result);
    if (offset.is_number()) {
      node.compute_values(output, {0}, [&](Index at) {
        at[axis] += offset.number();
        return node.value_at(0, at);
      });
    }
    offset = offset + size;
    ++output;
  }
}

/// A start or an end of a Slice, counted from the front and kept within [low, high].
Dim slice_bound(const Dim& bound, const Dim& size, const Dim& low, const Dim& high) {
  if (bound.is_number() && bound.number() >= size.bounds().high) return high;
  if (bound.is_number() && bound.number() < -std::min(size.bounds().high, largest_size)) {
    return min(low, high);
  }
  return min(max(bound + (is_less(bound, 0) * size), low), high);
}

void slice(const NodeView& node) {
  const std::vector<SliceAxis> axes = slice_axes(node);
  Dims result;
  for (const SliceAxis& axis : axes) result.push_back(axis.count);
  node.set_shape(0, result);
  node.compute_values(0, {0}, [&](Index at) -> std::optional<Element> {
    for (size_t i = 0; i < at.size(); ++i) {
      if (!axes[i].start.is_number()) return std::nullopt;
      at[i] = axes[i].start.number() + (at[i] * axes[i].step);
    }
    return node.value_at(0, at);
  });
}

void expand(const NodeView& node) {
  Dims result = node.integers(1);
  node.require_non_negative(result, "shape");
  const Dims& data = node.shape(0);
  if (result.size() < data.size()) result.insert(result.begin(), data.size() - result.size(), 1);
  for (size_t axis = 0; axis < data.size(); ++axis) {
    Dim& size = result[result.size() - data.size() + axis];
    node.require({broadcastable, data[axis], size}, [&] {
      return Fault(format("cannot stretch axis {} from {} to {}", axis, data[axis], size),
                   {{0, axis}});
    });
    size = broadcast(data[axis], size);
  }
  node.set_shape(0, result);
  node.compute_values(0, {0}, [&](const Index& at) { return node.value_at(0, at); });
}

/// Opset 1 repeats along one axis.
Dims repeats_of(const NodeView& node) {
  if (!node.has_input(2)) return node.integers(1);
  for (const size_t i : {1, 2}) node.require_single(i);
  Dims repeats(node.rank(0), 1);
  repeats[normalize_axis(known(node.whole_numbers(2))[0], repeats.size())] =
      node.whole_numbers(1)[0];
  return repeats;
}

void tile(const NodeView& node) {
  Dims result = repeats_of(node);
  require_length(result, "repeats, one for each axis", node.rank(0));
  node.require_non_negative(result, "repeats");
  for (size_t axis = 0; axis < result.size(); ++axis)
    result[axis] = result[axis] * node.size({0, axis});
  node.set_shape(0, result);
  node.compute_values(0, {0}, [&](Index at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] %= node.size({0, axis}).number();
    return node.value_at(0, at);
  });
}

void pad(const NodeView& node) {
  const std::string_view mode = node.attributes().text("mode");
  if (node.has_input(2) && node.type(2) != node.type(0)) {
    throw Fault(format("cannot pad {} with {}", node.type(0), node.type(2)));
  }
  Dims result = node.shape(0);
  for (size_t axis = 0; const auto& [begin, end] : pad_axes(node)) {
    const Dim size = result[axis];
    const auto fault = [&] {
      return Fault(format("cannot pad axis {}, which is {}, by {} and {} in mode {}", axis, size,
                          begin, end, mode),
                   {{0, axis}});
    };
    result[axis] = size + begin + end;
    node.require({at_least, result[axis], 0}, fault);
    // The other modes copy from what is left after cropping.
    if (mode != "constant") {
      node.require({at_least, size + min(begin, 0) + min(end, 0), min(result[axis], 1)}, fault);
    }
    ++axis;
  }
  node.set_shape(0, result);
}

void center_crop_pad(const NodeView& node) {
  const std::vector<size_t> axes = listed_axes(node, SIZE_MAX, node.rank(0));
  const Dims sizes = node.integers(1);
  require_length(sizes, "shape, one for each axis", axes.size());
  node.require_non_negative(sizes, "shape");
  Dims result = node.shape(0);
  for (size_t i = 0; i < axes.size(); ++i) result[axes[i]] = sizes[i];
  node.set_shape(0, result);
}

void trilu(const NodeView& node) {
  node.require_min_rank(0, 2);
  if (node.has_input(1)) node.integer(1);
  node.set_shape(0, node.shape(0));
}

int64_t block_size(const NodeView& node) {
  node.require_rank(0, 4);
  return node.attributes().positive("blocksize");
}

void depth_to_space(const NodeView& node) {
  const Dim block = block_size(node);
  const Dims& x = node.shape(0);
  node.set_shape(0, {x[0], node.divide({0, 1}, block * block), x[2] * block, x[3] * block});
}

void space_to_depth(const NodeView& node) {
  const Dim block = block_size(node);
  const Dims& x = node.shape(0);
  node.set_shape(
      0, {x[0], x[1] * block * block, node.divide({0, 2}, block), node.divide({0, 3}, block)});
}

}  // namespace

std::vector<size_t> permutation(const NodeView& node) {
  std::vector<size_t> perm(node.rank(0));
  std::iota(perm.rbegin(), perm.rend(), 0);
  const auto* given = node.attributes().find<Index>("perm");
  if (given == nullptr) return perm;
  if (given->size() != perm.size()) {
    throw Fault(
        format("has perm {} for {} axes, but its data has {}", *given, given->size(), perm.size()));
  }
  if (!std::ranges::is_permutation(*given, perm,
                                   [](auto a, auto b) { return std::cmp_equal(a, b); })) {
    throw Fault(
        format("has perm {}, which does not name each of its {} axes once", *given, perm.size()));
  }
  return {given->begin(), given->end()};
}

SliceAxis slice_axis(const Dim& size, const Dim& first, const Dim& last, int64_t given_step) {
  const int64_t step = std::clamp(given_step, -largest_size, largest_size);
  const Dim highest = step > 0 ? size : size - 1;
  const Dim start = slice_bound(first, size, 0, highest);
  const Dim end = slice_bound(last, size, step > 0 ? 0 : -1, highest);
  const Dim count = max(ceil_div(step > 0 ? end - start : start - end, std::abs(step)), 0);
  return {start, count, count == 1 ? 1 : step};
}

std::vector<SliceAxis> slice_axes(const NodeView& node) {
  const auto starts = node.list("starts", 1);
  const auto ends = node.list("ends", 2);
  if (!starts || !ends) throw Fault::malformed("lacks its starts or its ends");
  const std::vector<size_t> axes = listed_axes(node, 3, starts->size());
  const Dims steps = node.has_input(4) ? node.integers(4) : Dims(axes.size(), 1);
  require_length(*starts, "starts", axes.size());
  require_length(*ends, "ends", axes.size());
  require_length(steps, "steps", axes.size());

  std::vector<SliceAxis> result;
  for (const Dim& size : node.shape(0)) result.push_back({0, size});
  for (size_t i = 0; const int64_t step : known(steps)) {
    if (step == 0) throw Fault(format("has a step of 0 in {}", steps));
    result[axes[i]] = slice_axis(node.size({0, axes[i]}), (*starts)[i], (*ends)[i], step);
    ++i;
  }
  return result;
}

std::vector<PadAxis> pad_axes(const NodeView& node) {
  const auto pads = node.list("pads", 1);
  if (!pads) throw Fault::malformed("lacks its pads");
  const std::vector<size_t> axes = listed_axes(node, 3, node.rank(0));
  require_length(*pads, "pads, two for each axis", 2 * axes.size());
  std::vector<PadAxis> result(node.rank(0));
  for (size_t i = 0; i < axes.size(); ++i) result[axes[i]] = {(*pads)[i], (*pads)[axes.size() + i]};
  return result;
}

std::vector<Rule> movement_rules() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Pad", pad},
      {"Slice", slice},
      {"onnxrun.MovingSlice", slice},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Trilu", trilu},
  };
}

}  // namespace onnxrun
