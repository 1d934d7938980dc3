#include <benchmark/benchmark.h>

#include "bench/micro/peak.h"
#include "graph/core/text.h"
#include "kernels/core/threads.h"

int main(int argc, char** argv) {
  using namespace onnxrun;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;

  constexpr size_t beyond_caches = size_t{256} << 20;
  benchmark::AddCustomContext("Threads", std::to_string(default_thread_count()));
  benchmark::AddCustomContext("Peak arithmetic",
                              format("{:.1f} GFLOP/s", micro::peak_flops() / 1e9));
  benchmark::AddCustomContext(
      "Peak copy", format("{:.1f} GB/s from memory; each %peak is of a copy of the same size",
                          micro::peak_bandwidth(beyond_caches) / 1e9));
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
