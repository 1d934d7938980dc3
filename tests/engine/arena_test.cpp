#include "engine/run/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "engine/run/workspace.h"

namespace onnxrun {
namespace {

constexpr size_t first_step = 5;
constexpr size_t last_step = 40;

std::vector<Lifetime> random_lifetimes(unsigned seed, size_t count = 0) {
  std::mt19937 random(seed);
  std::vector<Lifetime> lifetimes(count > 0 ? count : 1 + (random() % 40));
  for (Lifetime& life : lifetimes) {
    life.bytes = random() % (size_t{2} << (random() % 16));
    life.first = first_step + (random() % (last_step - first_step));
    life.last = std::min(last_step, life.first + (random() % (size_t{1} << (random() % 6))));
  }
  return lifetimes;
}

TEST(Arena, NeverOverlapsTensorsThatAreLiveTogether) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    auto lifetimes = random_lifetimes(seed, seed < 2 ? 2000 : 0);
    for (size_t pin = 0; pin < seed % 4; ++pin)
      lifetimes.push_back({1000, first_step, first_step + (7 * pin), 4096 * (pin + 1)});
    const auto [offsets, bytes, peak] = plan_arena(lifetimes);
    for (size_t i = 0; i < lifetimes.size(); ++i) {
      const Lifetime& a = lifetimes[i];
      ASSERT_EQ(offsets[i] % memory_alignment, 0) << "seed " << seed;
      ASSERT_EQ(offsets[i], a.offset.value_or(offsets[i])) << "seed " << seed;
      ASSERT_LE(offsets[i] + a.bytes, bytes) << "seed " << seed;
      for (size_t j = 0; j < i; ++j) {
        const Lifetime& b = lifetimes[j];
        if (a.last < b.first || b.last < a.first) continue;
        ASSERT_GE(std::max(offsets[i], offsets[j]),
                  std::min(offsets[i] + a.bytes, offsets[j] + b.bytes))
            << "seed " << seed;
      }
    }
  }
}

TEST(Arena, ReportsTheTruePeakAndStaysCloseToIt) {
  size_t all_bytes = 0;
  size_t all_peaks = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    const auto lifetimes = random_lifetimes(seed);
    std::vector<size_t> live(last_step + 1);
    for (const Lifetime& life : lifetimes) {
      for (size_t step = life.first; step <= life.last; ++step) live[step] += aligned(life.bytes);
    }
    const ArenaLayout layout = plan_arena(lifetimes);
    ASSERT_EQ(layout.peak_live_bytes, std::ranges::max(live)) << "seed " << seed;
    all_bytes += layout.bytes;
    all_peaks += layout.peak_live_bytes;
  }
  EXPECT_LE(all_bytes, all_peaks * 102 / 100);
}

TEST(Arena, RunsAChainInTwoBuffers) {
  std::vector<Lifetime> chain;
  chain.reserve(100);
  for (size_t step = 0; step < 100; ++step) chain.push_back({1024, step, step + 1});
  EXPECT_EQ(plan_arena(chain).bytes, 2048);
}

TEST(Arena, ReusesMemoryInACrowdToo) {
  std::vector<Lifetime> crowd;
  for (size_t step = 0; step < 20'000; ++step) crowd.push_back({1024, step, step + 9999});
  EXPECT_EQ(plan_arena(crowd).bytes, 1024 * 10'000);
}

TEST(Workspace, PinnedTensorsSurviveItsGrowth) {
  constexpr int64_t size = 100'000;
  Workspace workspace;
  std::vector<Tensor> pinned;
  for (uint8_t i = 0; i < 20; ++i) {
    workspace.reserve((i + 1) * aligned(size), 0);
    pinned.push_back(workspace.pin(i * aligned(size), DType::uint8, {size}));
    std::ranges::fill(pinned.back().mutable_values<uint8_t>(), i + 1);
    if (i % 3 == 2) pinned[i - 1] = {};
  }
  for (size_t i = 0; i < pinned.size(); ++i) {
    if (pinned[i].size() == 0) continue;
    EXPECT_EQ(std::ranges::count(pinned[i].values<uint8_t>(), i + 1), size) << i;
  }
  EXPECT_EQ(workspace.pins().size(), 14);
}

TEST(Arena, NeedsNoMemoryForNoTensors) { EXPECT_EQ(plan_arena({}).bytes, 0); }

}  // namespace
}  // namespace onnxrun
