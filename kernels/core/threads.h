// How kernels offer their work to threads, and all use of OpenMP.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/core/team.h"

namespace onnxrun {

/// The least of the CPUs that affinity allows, the cgroup's quota and OMP_NUM_THREADS.
int default_thread_count();

/// Sets how many threads the caller's parallel work uses, and restores its settings afterwards.
class ThreadScope {
 public:
  explicit ThreadScope(int wanted);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int previous_count_;
  int previous_dynamic_;
};

/// What the innermost ThreadScope was granted.
int thread_count();

/// Waking a thread for fewer elements than this costs more than it saves.
inline constexpr int64_t elements_per_thread = 8192;

/// How many threads a product or a convolution of that size repays.
inline int64_t threads_worth(double multiply_adds) {
  constexpr double multiply_adds_per_element = 12;
  const double worth = multiply_adds / multiply_adds_per_element / elements_per_thread;
  return static_cast<int64_t>(std::clamp<double>(worth, 1, thread_count()));
}

/// Frees the cores of the caller's team for threads that oneDNN is about to use.
void rest_team();

/// Offers them to the caller's team. `parallel_tasks` is the way to call it.
void run_tasks(const Tasks& tasks, int64_t threads);

/// Calls `body(task, worker)` for each task below `count`, on at most `threads` threads. Any worker
/// may get any task, so results must not depend on who does it. An exception reaches the caller.
template <class Body>
void parallel_tasks(int64_t count, int64_t threads, const Body& body) {
  if (threads < 2 || count < 2) {
    for (int64_t task = 0; task < count; ++task) body(task, Worker{0});
    return;
  }
  const auto function = [](const void* erased, int64_t task, Worker worker) {
    (*static_cast<const Body*>(erased))(task, worker);
  };
  run_tasks({count, function, &body}, threads);
}

/// Calls `body(begin, end)` on contiguous parts of [0, count). `cost` is roughly the number of
/// elements that one item touches.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t most_parts_per_thread = 8;
  const int64_t worth = cost >= elements_per_thread ? count : count * cost / elements_per_thread;
  const int64_t threads = worth < 2 ? 1 : std::min<int64_t>(worth, thread_count());
  const int64_t parts =
      threads *
      (threads < 2 ? 1 : std::clamp<int64_t>(worth / threads / 4, 1, most_parts_per_thread));
  if (count == 0) return;
  parallel_tasks(parts, threads, [&](int64_t part, Worker) {
    body(count * part / parts, count * (part + 1) / parts);
  });
}

}  // namespace onnxrun
