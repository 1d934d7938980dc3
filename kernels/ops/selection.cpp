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
#include "kernels/simd/folds.h"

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
    // Writing each position and counting only those that are kept needs no branch.
    std::vector<int64_t> kept(condition.shape[0]);
    const bool* flags = call.at<bool>(condition.place);
    size_t count = 0;
    for (int64_t i = 0; i < std::ssize(kept); ++i) {
      kept[count] = i;
      count += flags[i] ? 1 : 0;
    }
    kept.resize(count);
    if (const auto beyond = std::ranges::lower_bound(kept, x.shape[axis]); beyond != kept.end()) {
      throw Fault::in_data(format("has only {} to choose from, but its condition is true at {}",
                                  x.shape[axis], *beyond),
                           1);
    }
    Shape shape = x.shape;
    shape[axis] = std::ssize(kept);
    Tensor& y = call.results[0] = uninitialized_tensor(x.type, std::move(shape));
    if (y.size() > 0) gather_along(call, x, axis, kept, static_cast<std::byte*>(y.mutable_data()));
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
    return bits ^ (top | -(bits >> 63));  // Without a branch, since signs are hard to predict.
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

/// A key above a position, so that one comparison ranks by both.
using Ranked = __uint128_t;

/// Keeps the `k` least of the candidates that it is offered.
class Ranking {
 public:
  explicit Ranking(int64_t k) : k_(k), best_((2 * k) + 16) {}

  /// Keys above `bar` are known not to be among them.
  void start(uint64_t bar = UINT64_MAX) {
    count_ = 0;
    bar_ = (Ranked{bar} << 64) | UINT64_MAX;
  }

  void offer(uint64_t key, int64_t position) {
    const Ranked candidate = (Ranked{key} << 64) | static_cast<uint64_t>(position);
    best_[count_] = candidate;
    count_ += candidate <= bar_ ? 1 : 0;
    if (count_ == std::ssize(best_)) prune();
  }

  /// Drops all but `k`, and gives the greatest of their keys.
  uint64_t prune() {
    if (k_ <= few) {
      for (int64_t i = 0; i < k_; ++i) move_least_to(i);
    } else {
      std::nth_element(best_.begin(), best_.begin() + k_ - 1, best_.begin() + count_);
    }
    count_ = k_;
    bar_ = best_[k_ - 1];
    return static_cast<uint64_t>(bar_ >> 64);
  }

  void write_positions(int64_t* positions) {
    if (k_ <= few || count_ > 2 * k_) prune();
    if (k_ > few) std::sort(best_.begin(), best_.begin() + count_);
    std::copy_n(best_.begin(), k_, positions);
  }

 private:
  /// For so few, passes without branches beat the standard algorithms.
  static constexpr int64_t few = 4;

  void move_least_to(int64_t first) {
    Ranked least = best_[first];
    for (int64_t i = first + 1; i < count_; ++i) {
      const Ranked other = best_[i];
      const Ranked swap = (least ^ other) & -static_cast<Ranked>(other < least);
      best_[i] = other ^ swap;
      least ^= swap;
    }
    best_[first] = least;
  }

  int64_t k_;
  std::vector<Ranked> best_;
  int64_t count_ = 0;
  Ranked bar_ = 0;
};

/// Finds the positions of a row's `k` largest or smallest. Of equal ones the first wins.
/// It reads a long row as a matrix, and takes the extreme of each column with vectors. The k-th
/// best of those is a bar that the winners must reach, and only about k columns do.
template <class T>
class TopFinder {
 public:
  TopFinder(int64_t length, int64_t k, bool largest)
      : length_(length), flip_(largest ? UINT64_MAX : 0), ranking_(k) {
    const double balanced = std::sqrt(static_cast<double>(length) * static_cast<double>(k));
    const int64_t columns = round_up(static_cast<int64_t>(balanced), 8);
    if (columns >= k && 3 * columns <= length) extremes_.resize(columns);
  }

  void find(const T* row, int64_t* positions) {
    ranking_.start();
    for (int64_t i = extremes_.empty() ? 0 : offer_columns(row); i < length_; ++i)
      ranking_.offer(key(row[i]), i);
    ranking_.write_positions(positions);
  }

 private:
  uint64_t key(T value) const { return sort_key(value) ^ flip_; }

  /// Returns how many elements the matrix has.
  int64_t offer_columns(const T* row) {
    const int64_t columns = std::ssize(extremes_);
    const int64_t rows = length_ / columns;
    simd::fold_lines(flip_ != 0 ? Binary::maximum : Binary::minimum,
                     {dtype_of<T>, row, columns, 1, rows, columns}, extremes_.data());
    for (int64_t c = 0; c < columns; ++c) ranking_.offer(key(extremes_[c]), c);
    const uint64_t bar = ranking_.prune();
    chosen_.resize(columns);
    size_t count = 0;
    for (int64_t c = 0; c < columns; ++c) {
      chosen_[count] = c;
      // A NaN hides its column's minimum.
      count += key(extremes_[c]) <= bar || std::isnan(extremes_[c]) ? 1 : 0;
    }
    ranking_.start(bar);
    for (int64_t first = 0; first < rows * columns; first += columns) {
      for (const int64_t c : std::span(chosen_).first(count))
        ranking_.offer(key(row[first + c]), first + c);
    }
    return rows * columns;
  }

  int64_t length_;
  uint64_t flip_;
  Ranking ranking_;
  std::vector<T> extremes_;
  std::vector<int64_t> chosen_;
};

void top_k(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis();
  const Layout layout = node.in(0).layout_ending_in(axis, axis + 1);
  const Operand x = routine.read_as(node.in(0), compute_type(node.type(0)), layout);
  const bool largest = node.attributes().flag("largest");
  const Operand indices = routine.temporary(DType::int64, node.out().shape, layout);
  routine.write_as(node.out(), x.type, layout, [&](const Operand& y) {
    visit_compute_type(x.type, [&]<class T>(T) {
      routine.add("select", [=, length = x.shape[axis], k = y.shape[axis]](const Call& call) {
        parallel_for(y.size() / k, length + (16 * k), [&](int64_t begin, int64_t end) {
          TopFinder<T> finder(length, k, largest);
          for (int64_t i = begin; i < end; ++i) {
            const T* row = call.at<T>(x.place) + (i * length);
            int64_t* positions = call.at<int64_t>(indices.place) + (i * k);
            finder.find(row, positions);
            std::transform(positions, positions + k, call.at<T>(y.place) + (i * k),
                           [row](int64_t position) { return row[position]; });
          }
        });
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
