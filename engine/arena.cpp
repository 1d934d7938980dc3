#include "engine/arena.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "graph/memory.h"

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
    const auto [size, first, last] = lifetimes[index];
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
    layout.offsets[index] = best_fit(taken, bytes);
    layout.bytes = std::max(layout.bytes, layout.offsets[index] + bytes);
  }
  return layout;
}

}  // namespace

ArenaLayout plan_arena(std::span<const Lifetime> lifetimes) {
  if (lifetimes.empty()) return {};
  const size_t first_step = std::ranges::min(lifetimes, {}, &Lifetime::first).first;
  const size_t steps = std::ranges::max(lifetimes, {}, &Lifetime::last).last - first_step + 1;
  std::vector<size_t> live_bytes(steps);
  const auto during = [&](const Lifetime& life) {
    return std::span(live_bytes).subspan(life.first - first_step, life.last - life.first + 1);
  };
  for (const Lifetime& life : lifetimes) {
    for (size_t& live : during(life)) live += aligned(life.bytes);
  }
  const size_t peak = std::ranges::max(live_bytes);
  const auto place_by = [&](const auto& weight) {
    std::vector<size_t> order(lifetimes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return weight(lifetimes[i]); });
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
