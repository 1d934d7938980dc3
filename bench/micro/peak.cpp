// clang-format off
#include "bench/micro/peak.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/micro/peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstring>
#include <map>

#include "graph/core/memory.h"
#include "kernels/core/threads.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::micro::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns the number of FLOPs done.
double multiply_add(int64_t rounds, float factor) {
  // Enough independent chains to hide the latency of each unit, and few enough for 16 registers.
  constexpr int chains = HWY_ARCH_X86 ? 12 : 24;
  const hn::ScalableTag<float> tag;
  const auto scale = hn::Set(tag, factor);
  hn::Vec<decltype(tag)> sums[chains];
  for (int i = 0; i < chains; ++i) sums[i] = hn::Set(tag, static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(sum, scale, scale);
  }
  for (const auto& sum : sums) {
    float total = hn::ReduceSum(tag, sum);
    benchmark::DoNotOptimize(total);
  }
  return 2.0 * chains * static_cast<double>(hn::Lanes(tag) * rounds);
}

}  // namespace
}  // namespace onnxrun::micro::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::micro {
namespace {

HWY_EXPORT(multiply_add);

/// The shortest time of `work(thread, threads)` on all threads. Noise only ever adds to it.
template <class Work>
double best_seconds(const Work& work) {
  using Clock = std::chrono::steady_clock;
  const ThreadScope scope(default_thread_count());
  const int64_t threads = thread_count();
  auto best = Clock::duration::max();
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); Clock::now() < end;) {
    const auto start = Clock::now();
    parallel_for(threads, elements_per_thread, [&](int64_t first, int64_t last) {
      for (int64_t thread = first; thread < last; ++thread) work(thread, threads);
    });
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

double measure_flops() {
  double flops = 0;
  const double seconds = best_seconds([&](int64_t thread, int64_t threads) {
    const double done = HWY_DYNAMIC_DISPATCH(multiply_add)(200'000, 0.5F);
    if (thread == 0) flops = done * static_cast<double>(threads);
  });
  return flops / seconds;
}

double measure_bandwidth(size_t bytes) {
  const auto from = allocate(bytes);
  const auto to = allocate(bytes);
  std::memset(from.get(), 1, bytes);  // Untouched pages would all be the one page of zeros.
  const double seconds = best_seconds([&](int64_t thread, int64_t threads) {
    const size_t begin = bytes * thread / threads;
    std::memcpy(to.get() + begin, from.get() + begin, (bytes * (thread + 1) / threads) - begin);
  });
  return 2 * static_cast<double>(bytes) / seconds;
}

}  // namespace

double peak_flops() {
  static const double peak = measure_flops();
  return peak;
}

double peak_bandwidth(size_t bytes) {
  static std::map<size_t, double> peaks;
  if (!peaks.contains(bytes)) peaks[bytes] = measure_bandwidth(bytes);
  return peaks[bytes];
}

}  // namespace onnxrun::micro
#endif
