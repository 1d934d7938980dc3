#pragma once

#include <nanobind/nanobind.h>
#include <onnxrun/onnxrun.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

namespace onnxrun::python {

/// Lets Python end a run: by a signal whose handler raises, by an event, or by a timeout.
class Watch {
 public:
  Watch(std::optional<double> timeout, nanobind::handle cancel) : cancel_(cancel) {
    constexpr double for_ever = 1e9;
    if (timeout && !(*timeout >= 0))
      throw Error(ErrorKind::argument, "the timeout must be 0 or more seconds");
    if (timeout)
      options_.deadline =
          Clock::now() + std::chrono::ceil<Clock::duration>(
                             std::chrono::duration<double>(std::min(*timeout, for_ever)));
    options_.is_cancelled = [this] { return poll(); };
    if (cancel.is_none()) next_poll_ = now_ms() + interval_ms;
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  RunOptions& options() { return options_; }

  /// For use inside `over`. What the function raises ends the run, and reaches its caller.
  template <class... Arguments>
  void call(nanobind::handle function, Arguments... arguments) {
    const nanobind::gil_scoped_acquire locked;
    try {
      function(arguments...);
    } catch (const nanobind::python_error&) {
      raised_ = std::current_exception();
      throw Error(ErrorKind::cancelled, "the run was cancelled");
    }
  }

  /// Calls `function(options)` without the GIL.
  template <class Function>
  Outputs over(const Function& function) {
    try {
      const nanobind::gil_scoped_release unlocked;
      return function(options_);
    } catch (const Error&) {
      if (raised_) std::rethrow_exception(raised_);
      throw;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t interval_ms = 50;

  /// The precise clock would show in the time of a small node.
  static int64_t now_ms() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
  }

  bool poll() {
    if (now_ms() < next_poll_) return false;
    // Only the main thread handles signals, and others had better not wait for the GIL.
    if (cancel_.is_none() && syscall(SYS_gettid) != getpid()) {
      next_poll_ = INT64_MAX;
      return false;
    }
    const nanobind::gil_scoped_acquire locked;
    next_poll_ = now_ms() + interval_ms;
    try {
      if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
      return !cancel_.is_none() && nanobind::bool_(cancel_.attr("is_set")());
    } catch (const nanobind::python_error&) {
      raised_ = std::current_exception();
      return true;
    }
  }

  nanobind::handle cancel_;
  RunOptions options_;
  int64_t next_poll_ = 0;
  std::exception_ptr raised_;
};

}  // namespace onnxrun::python
