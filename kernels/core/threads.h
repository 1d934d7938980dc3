// All use of OpenMP.
#pragma once

#include <algorithm>
#include <cstdint>

namespace onnxrun {

/// The CPUs that this process may use: the least of its affinity and its cgroup's quota.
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

/// A thread's place in the team that runs a loop, below the number of threads that the loop asked
/// for.
using Worker = int64_t;

namespace detail {
using TaskFunction = void (*)(const void* body, int64_t task, Worker worker);
void run_tasks(int64_t count, int64_t threads, TaskFunction function, const void* body);
}  // namespace detail

/// Calls `body(task, worker)` for each task below `count`. Each thread starts on a contiguous
/// share, and then takes what others have left of theirs. An exception in a task reaches the
/// caller.
template <class Body>
void parallel_tasks(int64_t count, int64_t threads, const Body& body) {
  if (threads < 2 || count < 2) {
    for (int64_t task = 0; task < count; ++task) body(task, Worker{0});
    return;
  }
  detail::run_tasks(
      count, threads,
      [](const void* erased, int64_t task, Worker worker) {
        (*static_cast<const Body*>(erased))(task, worker);
      },
      &body);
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
