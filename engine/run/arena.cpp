#include "engine/run/arena.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <tuple>

#include "graph/core/memory.h"

namespace onnxrun {
namespace {

struct Range {
  size_t begin;
  size_t end;
};

/// The start of the tightest gap between `taken` that holds `bytes`, or else of the space above.
size_t best_fit(std::vector<Range>& taken, size_t bytes) {
  std::ranges::sort(taken, {}, &Range::begin);
  size_t top = 0;
  size_t best = 0;
  size_t best_gap = SIZE_MAX;
  for (const Range& range : taken) {
    if (range.begin >= top + bytes && range.begin - top < best_gap) {
      best = top;
      best_gap = range.begin - top;
    }
    top = std::max(top, range.end);
  }
  return best_gap == SIZE_MAX ? top : best;
}

ArenaLayout place_in_order(std::span<const Lifetime> lifetimes, const std::vector<size_t>& order,
                           size_t first_step, size_t steps) {
  ArenaLayout layout{std::vector<size_t>(lifetimes.size())};
  std::vector<std::vector<size_t>> live_at(steps);
  std::vector<Range> taken;
  for (const size_t index : order) {
    const auto [size, first, last, offset, outlasts] = lifetimes[index];
    const size_t bytes = aligned(size);
    taken.clear();
    for (size_t step = first; step <= last; ++step) {
      for (const size_t other : live_at[step - first_step]) {
        if (step != std::max(first, lifetimes[other].first)) continue;  // Met at an earlier step.
        taken.push_back(
            {layout.offsets[other], layout.offsets[other] + aligned(lifetimes[other].bytes)});
      }
      live_at[step - first_step].push_back(index);
    }
    layout.offsets[index] = offset ? *offset : best_fit(taken, bytes);
    layout.bytes = std::max(layout.bytes, layout.offsets[index] + bytes);
  }
  return layout;
}

/// Goes through the steps once, and gives each tensor the smallest block that has fallen free.
ArenaLayout place_in_one_sweep(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](size_t i) { return std::pair(!lifetimes[i].offset, lifetimes[i].first); });
  ArenaLayout layout{std::vector<size_t>(lifetimes.size())};
  std::multimap<size_t, Range> taken_until;
  std::multimap<size_t, Range> free_by_size;
  for (const size_t index : order) {
    const auto [bytes, first, last, offset, outlasts] = lifetimes[index];
    while (!taken_until.empty() && taken_until.begin()->first < first) {
      const Range block = taken_until.extract(taken_until.begin()).mapped();
      free_by_size.emplace(block.end - block.begin, block);
    }
    const size_t top = offset.value_or(layout.bytes);
    const auto fitting = offset ? free_by_size.end() : free_by_size.lower_bound(bytes);
    const Range block = fitting != free_by_size.end() ? free_by_size.extract(fitting).mapped()
                                                      : Range{top, top + aligned(bytes)};
    taken_until.emplace(last, block);
    layout.offsets[index] = block.begin;
    layout.bytes = std::max(layout.bytes, block.end);
  }
  return layout;
}

}  // namespace

ArenaLayout plan_arena(std::span<const Lifetime> lifetimes) {
  if (lifetimes.empty()) return {};
  const size_t first_step = std::ranges::min(lifetimes, {}, &Lifetime::first).first;
  const size_t steps = std::ranges::max(lifetimes, {}, &Lifetime::last).last - first_step + 1;
  const auto at_each_step = [&](const auto& amount) {
    std::vector<size_t> sums(steps + 1);
    for (const Lifetime& life : lifetimes) {
      sums[life.first - first_step] += amount(life);
      sums[life.last - first_step + 1] -= amount(life);
    }
    std::partial_sum(sums.begin(), sums.end(), sums.begin());
    return sums;
  };
  const std::vector<size_t> live_bytes =
      at_each_step([](const Lifetime& life) { return aligned(life.bytes); });
  const auto during = [&](const Lifetime& life) {
    return std::span(live_bytes).subspan(life.first - first_step, life.last - life.first + 1);
  };
  const size_t peak = std::ranges::max(live_bytes);

  // The tighter layouts take time in the square of the number of tensors that are live together.
  constexpr size_t most_live_together = 200;
  if (std::ranges::max(at_each_step([](const Lifetime&) { return 1; })) > most_live_together) {
    ArenaLayout layout = place_in_one_sweep(lifetimes);
    layout.peak_live_bytes = peak;
    return layout;
  }

  const auto place_by = [&](const auto& weight) {
    std::vector<size_t> order(lifetimes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t i) {
      const Lifetime& life = lifetimes[i];
      return std::tuple(life.offset.has_value(), life.outlasts, weight(life));
    });
    return place_in_order(lifetimes, order, first_step, steps);
  };

  // Largest first is nearly always perfect.
  ArenaLayout best = place_by([](const Lifetime& life) { return life.bytes; });
  const auto also_try = [&](const auto& weight) {
    if (best.bytes == peak) return;
    if (ArenaLayout other = place_by(weight); other.bytes < best.bytes) best = std::move(other);
  };
  // Where it is not, long-lived tensors were in the way, or small ones that live at a crowded step.
  also_try([](const Lifetime& life) {
    return static_cast<double>(life.bytes) * static_cast<double>(life.last - life.first + 1);
  });
  also_try(
      [&](const Lifetime& life) { return std::pair(std::ranges::max(during(life)), life.bytes); });
  best.peak_live_bytes = peak;
  return best;
}

}  // namespace onnxrun
