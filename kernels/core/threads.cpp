#include "kernels/core/threads.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>
#include <vector>

#include "kernels/core/cgroup.h"

namespace onnxrun {
namespace {

/// A forked child has none of its parent's workers, and would wait for them for ever.
void release_workers_before_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
}

/// LLVM's OpenMP counts CPUs only as it starts, so the mask is read here. Where OpenMP binds
/// threads it has narrowed the mask itself, and only its own count tells what the process has.
int allowed_cpus() {
  cpu_set_t mask{};
  const bool is_known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  if (is_known && omp_get_proc_bind() == omp_proc_bind_false) return CPU_COUNT(&mask);
  return omp_get_num_procs();
}

/// The tasks that are left of one thread's share. It works from the front, and others from the
/// back.
class alignas(64) Share {
 public:
  void assign(int64_t begin, int64_t end) {
    left_.store({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)},
                std::memory_order_relaxed);
  }

  std::optional<int64_t> take(bool from_front) {
    for (Range left = left_.load(std::memory_order_relaxed); left.begin < left.end;) {
      const Range rest =
          from_front ? Range{left.begin + 1, left.end} : Range{left.begin, left.end - 1};
      if (left_.compare_exchange_weak(left, rest, std::memory_order_relaxed))
        return from_front ? left.begin : rest.end;
    }
    return std::nullopt;
  }

 private:
  struct alignas(8) Range {
    uint32_t begin;
    uint32_t end;
  };

  std::atomic<Range> left_;
};

}  // namespace

int default_thread_count() { return std::min(allowed_cpus(), cgroup_cpu_limit()); }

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

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void detail::run_tasks(int64_t count, int64_t threads, TaskFunction function, const void* body) {
  threads = std::min<int64_t>({threads, count, thread_count()});
  if (threads == 1) {
    for (int64_t task = 0; task < count; ++task) function(body, task, 0);
    return;
  }
  thread_local std::vector<Share> kept;
  if (std::ssize(kept) < threads) kept = std::vector<Share>(threads);
  Share* const shares = kept.data();
  for (int64_t i = 0; i < threads; ++i)
    shares[i].assign(count * i / threads, count * (i + 1) / threads);
  std::exception_ptr failure;
  // The whole team always starts: libgomp would end the threads that a smaller one leaves out.
#pragma omp parallel
  {
    const Worker worker = omp_get_thread_num();
    try {
      for (int64_t i = 0; worker < threads && i < threads; ++i) {
        while (const auto task = shares[(worker + i) % threads].take(i == 0))
          function(body, *task, worker);
      }
    } catch (...) {
#pragma omp critical(onnxrun_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace onnxrun
