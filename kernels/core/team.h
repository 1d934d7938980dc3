// The threads that help one caller with the tasks that its kernels offer.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

namespace onnxrun {

/// A thread's place among those that run some tasks, below the number that were asked for. The
/// caller is 0.
using Worker = int64_t;

/// A count of tasks, and the function that does one.
struct Tasks {
  int64_t count;
  void (*function)(const void* body, int64_t task, Worker worker);
  const void* body;
};

/// Nobody waits for a worker that has not begun a task: one that has no core is simply left out.
class Team {
 public:
  static constexpr int64_t most_threads = 1024;

  /// `size` counts the caller.
  explicit Team(int64_t size) : shares_(size) {}

  int64_t size() const { return std::ssize(shares_); }

  /// Does the tasks with the help of the workers below `threads`. Each starts on a contiguous
  /// share, and then takes what others have left of theirs. An exception in a task is thrown here.
  void run(const Tasks& tasks, int64_t threads);

  /// The life of each other worker, until `dismiss`.
  void serve(Worker worker);
  /// Has the workers sleep at once, until the next tasks.
  void rest() { is_resting_.store(true, std::memory_order_relaxed); }
  void dismiss();

 private:
  using Duration = std::chrono::nanoseconds;

  /// The tasks that are left of one share. Its owner works from the front, and others from the
  /// back.
  class alignas(64) Share {
   public:
    void assign(int64_t begin, int64_t end);
    std::optional<int64_t> take(bool from_front);

   private:
    struct alignas(8) Range {
      uint32_t begin;
      uint32_t end;
    };

    std::atomic<Range> left_;
  };

  /// Spins briefly, and then gives the core away.
  uint32_t await_change(const std::atomic<uint32_t>& word, uint32_t old, Duration worked);
  void wake(std::atomic<uint32_t>& word) const;
  /// Does tasks until none is left, and returns how long that took.
  Duration work(Worker worker, int64_t threads);

  /// A serial number times `offer_unit`, plus the number of threads that may join, which is 0 when
  /// the tasks have all been taken.
  alignas(64) std::atomic<uint32_t> offer_ = 0;
  std::atomic<bool> is_resting_ = false;
  Tasks tasks_{};
  std::vector<Share> shares_;
  /// The workers that have joined the current offer and not left it.
  alignas(64) std::atomic<uint32_t> busy_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
  /// libstdc++ counts those of all aligned words together, so one sleeper anywhere in the process
  /// would make a system call of each notification.
  alignas(64) std::atomic<uint32_t> sleepers_ = 0;
};

}  // namespace onnxrun
