// Operators that choose elements by their values.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "graph/core/memory.h"
#include "kernels/compose/indices.h"
#include "kernels/core/map.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

void non_zero(const BindContext& node, Routine& routine) {
  const Operand x = routine.read_as(node.in(0), DType::boolean);
  routine.add("loop", [=](const Call& call) {
    const std::span flags(call.at<const bool>(x.place), x.size());
    const int64_t count = std::ranges::count(flags, true);
    call.results[0] = uninitialized_tensor(DType::int64, {std::ssize(x.shape), count});
    const std::span coordinates = call.results[0].mutable_values<int64_t>();
    for (int64_t i = 0, found = 0; found < count; ++i) {
      if (!flags[i]) continue;
      for (size_t axis = 0; axis < x.rank(); ++axis) {
        coordinates[(axis * count) + found] = i / x.strides[axis] % x.shape[axis];
      }
      ++found;
    }
  });
}

void compress(const BindContext& node, Routine& routine) {
  const bool has_axis = node.attributes().has("axis");
  const Operand x = has_axis ? node.in(0) : node.in(0).reshaped({node.in(0).size()});
  routine.add("gather", [x, axis = has_axis ? node.axis() : 0,
                         condition = node.in(1)](const Call& call) {
    std::vector<int64_t> kept;
    for (int64_t i = 0; i < condition.shape[0]; ++i) {
      if (!call.at<bool>(condition.place)[i]) continue;
      if (i >= x.shape[axis])
        throw Fault::in_data(
            format("has only {} to choose from, but its condition is true at {}", x.shape[axis], i),
            1);
      kept.push_back(i);
    }
    call.results[0] = take(x.tensor(call), axis, kept);
  });
}

/// An integer that sorts as the value does, so that one sort serves all types. NaN is the largest.
template <class T>
uint64_t sort_key(T value) {
  constexpr uint64_t top = uint64_t{1} << 63;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? top : 0);
  } else {
    if (std::isnan(value)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // Which makes -0 into 0.
    return (bits & top) != 0 ? ~bits : bits | top;
  }
}

Operand sort_keys(Routine& routine, const Operand& x, const Layout& layout) {
  Operand keys = routine.temporary(DType::uint64, x.shape, layout);
  visit_compute_type(x.type, [&]<class T>(T) {
    add_map(routine, "loop", {{x, dtype_of<T>}}, {keys, keys.type},
            [](const void* const* inputs, void* output, int64_t count) {
              const auto* values = static_cast<const T*>(inputs[0]);
              std::transform(values, values + count, static_cast<uint64_t*>(output), sort_key<T>);
            });
  });
  return keys;
}

using Ranked = std::vector<std::pair<uint64_t, int64_t>>;

/// The `k` least of `keys ^ flip` with their positions, in order. Of equal ones the first wins.
void find_least(std::span<const uint64_t> keys, uint64_t flip, int64_t k, Ranked& best) {
  const auto prune = [&] {
    std::ranges::nth_element(best, best.begin() + k - 1);
    best.resize(k);
  };
  // Once it has k candidates, nearly all keys fail a single comparison.
  best.clear();
  uint64_t bar = UINT64_MAX;
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    if ((keys[i] ^ flip) > bar) continue;
    best.emplace_back(keys[i] ^ flip, i);
    if (std::ssize(best) < (2 * k) + 16) continue;
    prune();
    bar = best.back().first;
  }
  prune();
  std::ranges::sort(best);
}

void top_k(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis();
  const Layout layout = node.in(0).layout_ending_in(axis, axis + 1);
  const Operand x = routine.read_as(node.in(0), node.type(0), layout);
  const Place keys = sort_keys(routine, x, layout).place;
  const uint64_t flip = node.attributes().flag("largest") ? UINT64_MAX : 0;
  const Operand indices = routine.temporary(DType::int64, node.out().shape, layout);
  routine.write_as(node.out(), x.type, layout, [&](const Operand& y) {
    routine.add("select", [=, length = x.shape[axis], k = y.shape[axis],
                           width = size_of(x.type)](const Call& call) {
      parallel_for(y.size() / k, length + (16 * k), [&](int64_t begin, int64_t end) {
        Ranked best;
        for (int64_t row = begin; row < end; ++row) {
          find_least(std::span(call.at<uint64_t>(keys) + (row * length), length), flip, k, best);
          for (int64_t i = row * k; const auto& [key, position] : best) {
            copy_bytes(call.at(x.place) + (((row * length) + position) * width),
                       call.at(y.place) + (i * width), width);
            call.at<int64_t>(indices.place)[i++] = position;
          }
        }
      });
    });
  });
  if (node.has_output(1)) routine.copy(indices, node.out(1));
}

/// The runs of equal rows among as many as `order` has room for. Each is a part of that.
std::vector<std::span<const int64_t>> equal_rows(const uint64_t* keys, int64_t length,
                                                 std::vector<int64_t>& order) {
  const auto is_less = [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(std::span(keys + (a * length), length),
                                                std::span(keys + (b * length), length));
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, is_less);
  std::vector<std::span<const int64_t>> runs;
  for (auto first = order.begin(); first != order.end();) {
    const auto last =
        std::find_if(first, order.end(), [&](int64_t row) { return is_less(*first, row); });
    runs.emplace_back(std::exchange(first, last), last);
  }
  return runs;
}

void unique(const BindContext& node, Routine& routine) {
  const bool has_axis = node.attributes().has("axis");
  const Operand x = has_axis ? node.in(0) : node.in(0).reshaped({node.in(0).size()});
  const size_t axis = has_axis ? node.axis() : 0;
  Layout layout = spelled_out({}, x.rank());
  std::ranges::stable_partition(layout, [&](size_t each) { return each == axis; });
  routine.add(
      "select", [=, keys = sort_keys(routine, x, layout), sorts = node.attributes().flag("sorted"),
                 wanted = node.node().outputs.size()](const Call& call) {
        std::vector<int64_t> order(x.shape[axis]);
        auto runs =
            equal_rows(call.at<uint64_t>(keys.place), x.size(0, axis) * x.size(axis + 1), order);
        if (!sorts) std::ranges::sort(runs, {}, [](const auto& run) { return run[0]; });
        std::vector<int64_t> firsts;
        std::vector<int64_t> inverse(order.size());
        std::vector<int64_t> counts;
        for (const auto run : runs) {
          for (const int64_t row : run) inverse[row] = std::ssize(firsts);
          firsts.push_back(run[0]);
          counts.push_back(std::ssize(run));
        }
        const auto list = [](const std::vector<int64_t>& values) {
          return Tensor::of({std::ssize(values)}, values);
        };
        const std::array results = {take(x.tensor(call), axis, firsts), list(firsts), list(inverse),
                                    list(counts)};
        std::copy_n(results.begin(), wanted, call.results);
      });
}

}  // namespace

std::vector<Kernel> selection_kernels() {
  return {
      {.op = "Compress", .bind = compress, .allocates = true},
      {.op = "NonZero", .bind = non_zero, .layouts = LayoutPolicy::any_input, .allocates = true},
      {"TopK", top_k, LayoutPolicy::any_input},
      {.op = "Unique", .bind = unique, .allocates = true},
  };
}

}  // namespace onnxrun
