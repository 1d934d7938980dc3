#include "kernels/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <climits>
#include <exception>
#include <fstream>

namespace onnxrun {
namespace {

int cgroup_cpu_limit() {
  int64_t quota = 0;
  int64_t period = 0;
  // Without a limit, version 2 says "max" and version 1 says -1.
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::clamp<int64_t>(quota / period, 1, INT_MAX));
}

/// A forked child has none of its parent's workers, and would wait for them for ever.
void release_workers_before_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
}

}  // namespace

int default_thread_count() { return std::min(omp_get_num_procs(), cgroup_cpu_limit()); }

// oneDNN leaves output unwritten if OpenMP grants fewer threads than it planned for.
ThreadScope::ThreadScope(int wanted)
    : previous_count_(omp_get_max_threads()), previous_dynamic_(omp_get_dynamic()) {
  release_workers_before_forks();
  const bool can_fork = omp_in_parallel() == 0 && omp_get_max_active_levels() > 0;
  omp_set_dynamic(0);
  omp_set_num_threads(can_fork ? std::min(wanted, omp_get_thread_limit()) : 1);
}

ThreadScope::~ThreadScope() {
  omp_set_num_threads(previous_count_);
  omp_set_dynamic(previous_dynamic_);
}

int thread_count() { return omp_get_max_threads(); }

void detail::run_on_threads(int64_t count, int64_t most_threads, RangeFunction function,
                            const void* body) {
  if (thread_count() == 1 || omp_in_parallel() != 0) {
    function(body, 0, count);
    return;
  }
  std::exception_ptr failure;
  // The whole team always starts: libgomp would end the threads that a smaller one leaves out.
#pragma omp parallel
  {
    const int64_t parts = std::min<int64_t>(omp_get_num_threads(), most_threads);
    const int64_t part = omp_get_thread_num();
    try {
      if (part < parts) function(body, count * part / parts, count * (part + 1) / parts);
    } catch (...) {
#pragma omp critical(onnxrun_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace onnxrun
