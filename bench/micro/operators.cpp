// One operator at a time, through a whole `Session::run`, against the machine's peak.
#include <benchmark/benchmark.h>

#include <chrono>
#include <map>

#include "bench/micro/peak.h"
#include "graph/core/text.h"
#include "tests/support.h"

namespace onnxrun::micro {
namespace {

using benchmark::Counter;
using benchmark::State;

/// A benchmark is called several times, and drawing its data would take longer than timing it.
const Tensor& normal(const Shape& shape) {
  static std::map<Shape, Tensor> drawn;
  if (!drawn.contains(shape)) drawn[shape] = test::normal(shape);
  return drawn[shape];
}

/// Runs `nodes`, which make y of x. Returns the runs per second.
double time_runs(State& state, const char* backend, std::string_view nodes, const Tensor& x,
                 const NamedTensors& weights) {
  const std::string graph = format("g (float{} x) => (y) {{ {} }}", x.shape(), nodes);
  const Session session =
      test::open_bytes(test::model_bytes(graph, 17, weights), {.backend = backend});
  const Feeds feeds{{"x", x}};
  std::vector<std::string> steps;
  for (const NodeProfile& node : session.profile(feeds).nodes)
    steps.push_back(format("{} ({})", node.op, node.backend));
  state.SetLabel(join(steps, " "));

  const auto start = std::chrono::steady_clock::now();
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(session.run(feeds));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(state.iterations()) / elapsed.count();
}

void report(State& state, const char* unit, double rate, double peak) {
  state.counters[unit] = Counter(rate);
  state.counters["%peak"] = Counter(100 * rate / peak);
}

void report_flops(State& state, double runs_per_second, int64_t multiply_adds) {
  report(state, "FLOP/s", runs_per_second * 2 * static_cast<double>(multiply_adds), peak_flops());
}

/// For an operator that reads and writes as much as a copy of `x` does.
void report_bytes(State& state, double runs_per_second, const Tensor& x) {
  report(state, "B/s", runs_per_second * 2 * static_cast<double>(x.bytes()),
         peak_bandwidth(x.bytes()));
}

/// Without padding, so that each product that is counted has to be computed.
void conv3d(State& state, const char* backend) {
  const int64_t in = state.range(0);
  const int64_t out = state.range(1);
  const int64_t side = state.range(2);
  const double rate =
      time_runs(state, backend, "y = Conv(x, w)", normal({1, in, 8 + 2, side + 2, side + 2}),
                {{"w", normal({out, in, 3, 3, 3})}});
  report_flops(state, rate, 8 * side * side * out * in * 27);
}

void gemm(State& state, const char* backend) {
  const int64_t m = state.range(0);
  const int64_t k = state.range(1);
  const int64_t n = state.range(2);
  const double rate = time_runs(state, backend, "y = Gemm<transB = 1>(x, w, b)", normal({m, k}),
                                {{"w", normal({n, k})}, {"b", normal({n})}});
  report_flops(state, rate, m * k * n);
}

Tensor clip(const State& state) { return normal({1, 64, 8, state.range(0), state.range(0)}); }

void batch_norm(State& state, const char* backend) {
  const Tensor x = clip(state);
  const Tensor any = normal({64});
  const Tensor positive = Tensor::of({64}, std::vector(64, 0.5F));
  const double rate =
      time_runs(state, backend, "y = BatchNormalization(x, any, any, any, positive)", x,
                {{"any", any}, {"positive", positive}});
  report_bytes(state, rate, x);
}

/// The Relu is all the work that there should be: it keeps the result from being the feed itself.
void reshape_alias(State& state, const char* backend) {
  const Tensor x = clip(state);
  const double rate = time_runs(state, backend, "flat = Reshape(x, target) y = Relu(flat)", x,
                                {{"target", Tensor::of<int64_t>({2}, {1, -1})}});
  report_bytes(state, rate, x);
}

/// A Transpose only renames axes, so the Reshape that merges them has to move the data.
void reshape_reorder(State& state, const char* backend) {
  const Tensor x = clip(state);
  const double rate =
      time_runs(state, backend, "last = Transpose<perm = [0,2,3,4,1]>(x) y = Reshape(last, target)",
                x, {{"target", Tensor::of<int64_t>({2}, {1, -1})}});
  report_bytes(state, rate, x);
}

/// Each case on one backend and then on the other, so that the two lines stand together.
void register_cases(const std::string& name, void (*function)(State&, const char*),
                    const std::vector<std::string>& names,
                    const std::vector<std::vector<int64_t>>& cases) {
  for (const std::vector<int64_t>& sizes : cases) {
    for (const char* backend : {"native", "onednn"})
      benchmark::RegisterBenchmark(format("{}/{}", name, backend), function, backend)
          ->ArgNames(names)
          ->Args(sizes)
          ->UseRealTime();
  }
}

[[maybe_unused]] const bool is_registered = [] {
  register_cases("conv3d", conv3d, {"in", "out", "side"},
                 {{3, 64, 56}, {64, 64, 28}, {256, 256, 7}});
  register_cases("gemm", gemm, {"m", "k", "n"},
                 {{1, 2048, 1000}, {128, 768, 3072}, {1024, 1024, 1024}});
  register_cases("batch_norm", batch_norm, {"side"}, {{14}, {112}});
  register_cases("reshape_alias", reshape_alias, {"side"}, {{14}, {112}});
  register_cases("reshape_reorder", reshape_reorder, {"side"}, {{14}, {112}});
  return true;
}();

}  // namespace
}  // namespace onnxrun::micro
