// All use of OpenMP.
#pragma once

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

namespace detail {
using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);
void run_on_threads(int64_t count, int64_t most_threads, RangeFunction function, const void* body);
}  // namespace detail

/// Calls `body(begin, end)` on contiguous parts of [0, count). `cost` is roughly the number of
/// elements that one item touches. An exception in a part reaches the caller.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  const int64_t most_threads =
      cost >= elements_per_thread ? count : count * cost / elements_per_thread;
  if (most_threads < 2) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  detail::run_on_threads(
      count, most_threads,
      [](const void* erased, int64_t begin, int64_t end) {
        (*static_cast<const Body*>(erased))(begin, end);
      },
      &body);
}

}  // namespace onnxrun
