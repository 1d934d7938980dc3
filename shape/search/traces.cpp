#include "shape/search/traces.h"

#include <algorithm>
#include <ranges>

#include "shape/search/edit.h"
#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

constexpr size_t most_traces = 512;
constexpr int64_t most_tries = 1 << 20;

/// The high bound, if `test` never turns true. Sizes are mostly small, so it gallops up first.
template <class Test>
int64_t first_where(Bounds bounds, const Test& test) {
  for (int64_t leap = 1; leap < largest_size && bounds.low + leap < bounds.high; leap *= 2) {
    if (test(bounds.low + leap)) bounds.high = bounds.low + leap;
  }
  return *std::ranges::partition_point(std::views::iota(bounds.low, bounds.high),
                                       std::not_fn(test));
}

class Solver {
 public:
  Solver(const std::vector<Requirement>& conditions, const std::function<bool()>& goes_on)
      : conditions_(conditions), goes_on_(goes_on) {}

  std::vector<Sizes> solve(const std::vector<Requirement>& equations) && {
    for (const Requirement& equation : equations) {
      for (const Dim& symbol : equation.a.symbols()) {
        if (std::ranges::count(symbols_, symbol) == 0) symbols_.push_back(symbol);
      }
    }
    try_sizes(0, equations);
    return std::move(found_);
  }

 private:
  void try_sizes(size_t index, const std::vector<Requirement>& equations) {
    if (index == symbols_.size()) return found_.push_back(trace_.sizes);
    const Dim& symbol = symbols_[index];
    const auto [low, high] = range_of(symbol, equations);
    std::vector<Requirement> previous;
    for (int64_t size = low;
         size <= high && found_.size() < most_traces && ++tries_ < most_tries && goes_on_();
         ++size) {
      trace_.sizes[to_string(symbol)] = size;
      std::vector<Requirement> rest = equations;
      for (Requirement& equation : rest) equation.a = trace_.at(equation.a);
      if (rest == previous || std::ranges::any_of(rest, is_unsolvable) || breaks_a_condition())
        continue;
      try_sizes(index + 1, previous = rest);
      if (index + 1 == symbols_.size()) break;
    }
    trace_.sizes.erase(to_string(symbol));
  }

  /// Sizes only grow with their symbols, so bisection finds where an equation is overshot.
  static Bounds range_of(const Dim& symbol, const std::vector<Requirement>& equations) {
    Bounds range = symbol.bounds();
    for (const Requirement& equation : equations) {
      const Dims symbols = equation.a.symbols();
      if (std::ranges::count(symbols, symbol) == 0) continue;
      // The least size at which it reaches `wanted`, when the others are as small as makes sense.
      Sizes sizes = least_positive(equation.a, symbol);
      int64_t& varied = sizes[to_string(symbol)];
      const auto first_to_reach = [&](int64_t wanted) {
        return first_where(symbol.bounds(), [&](int64_t size) {
          varied = size;
          return evaluate(equation.a, sizes).value_or(INT64_MAX) >= wanted;
        });
      };
      range.high = std::min(range.high, first_to_reach(equation.b.number() + 1) - 1);
      if (symbols.size() == 1) range.low = std::max(range.low, first_to_reach(equation.b.number()));
    }
    return range;
  }

  /// The least size of each symbol that leaves `dim` positive when all the others are large.
  static Sizes least_positive(const Dim& dim, const Dim& skipped) {
    constexpr int64_t large = 1 << 10;
    Sizes least;
    for (const Dim& symbol : dim.symbols()) {
      if (symbol == skipped) continue;
      Sizes sizes;
      for (const Dim& other : dim.symbols()) sizes[to_string(other)] = large;
      int64_t& size = sizes[to_string(symbol)] = 1;
      while (size < large && evaluate(dim, sizes).value_or(1) < 1) ++size;
      least[to_string(symbol)] = size;
    }
    return least;
  }

  bool breaks_a_condition() const {
    return std::ranges::any_of(conditions_, [&](const Requirement& condition) {
      try {
        return Requirement{condition.kind, trace_.at(condition.a), trace_.at(condition.b)}
            .is_refuted();
      } catch (const Fault&) {
        return true;  // It divides by zero.
      }
    });
  }

  const std::vector<Requirement>& conditions_;
  const std::function<bool()>& goes_on_;
  Dims symbols_;
  Trace trace_;
  int64_t tries_ = 0;
  std::vector<Sizes> found_;
};

}  // namespace

std::vector<Sizes> possible_traces(const std::vector<Requirement>& equations,
                                   const std::vector<Requirement>& conditions,
                                   const std::function<bool()>& goes_on) {
  try {
    return Solver(conditions, goes_on).solve(equations);
  } catch (const Fault&) {
    return {};  // The sizes overflow.
  }
}

}  // namespace onnxrun
