// What a run costs besides its kernels. No hardware limit applies, so these count items instead.
#include <benchmark/benchmark.h>

#include <random>

#include "engine/run/arena.h"
#include "graph/core/text.h"
#include "tests/support.h"

namespace onnxrun::micro {
namespace {

using benchmark::Counter;
using benchmark::State;

constexpr int layers = 25;
constexpr int nodes_per_layer = 8;

/// Tiny layers that compute their Reshape targets from shapes, as exported transformers do.
Session open_layers() {
  std::string nodes;
  for (int i = 0; i < layers; ++i) {
    nodes += format(R"(
      shape{0} = Shape(x{0})
      rows{0} = Gather(shape{0}, first)
      target{0} = Concat<axis = 0>(rows{0}, heads)
      dense{0} = MatMul(x{0}, w)
      split{0} = Reshape(dense{0}, target{0})
      soft{0} = Softmax(split{0})
      merged{0} = Reshape(soft{0}, shape{0})
      x{1} = Add(merged{0}, x{0}))",
                    i, i + 1);
  }
  const std::string graph =
      format("g (float[n,8] x0) => (x{}) <int64[1] first = {{0}}, int64[2] heads = {{2,4}}> {{{}}}",
             layers, nodes);
  return test::open_bytes(test::model_bytes(graph, 17, {{"w", test::normal({8, 8})}}));
}

/// Takes turns among `shapes` shapes. With one, nothing is resolved after the first run.
void resolve(State& state) {
  const Session session = open_layers();
  std::vector<Feeds> turns;
  for (int64_t rows = 1; rows <= state.range(0); ++rows)
    turns.push_back({{"x0", test::normal({rows, 8})}});
  for (const Feeds& feeds : turns) session.run(feeds);
  size_t turn = 0;
  for ([[maybe_unused]] const auto iteration : state)
    benchmark::DoNotOptimize(session.run(turns[turn++ % turns.size()]));
  state.counters["nodes/s"] = Counter(layers * nodes_per_layer, Counter::kIsIterationInvariantRate);
}

/// Most tensors die at once, and some live on as skip connections do.
void plan_arena(State& state) {
  std::mt19937 random(1);
  std::vector<Lifetime> lifetimes(state.range(0));
  for (size_t step = 0; step < lifetimes.size(); ++step) {
    const size_t span = random() % 8 == 0 ? 1 + (random() % 32) : 1;
    lifetimes[step] = {size_t{4096} << (random() % 8), step, step + span};
  }
  ArenaLayout layout;
  for ([[maybe_unused]] const auto iteration : state) layout = onnxrun::plan_arena(lifetimes);
  state.counters["tensors/s"] =
      Counter(static_cast<double>(lifetimes.size()), Counter::kIsIterationInvariantRate);
  state.counters["arena/live"] =
      static_cast<double>(layout.bytes) / static_cast<double>(layout.peak_live_bytes);
}

BENCHMARK(resolve)->ArgName("shapes")->Arg(1)->Arg(2)->Arg(32)->UseRealTime();
BENCHMARK(plan_arena)->ArgName("tensors")->Arg(100)->Arg(10'000);

}  // namespace
}  // namespace onnxrun::micro
