#pragma once

#include <array>
#include <csignal>

namespace onnxrun::cli {

/// Holds back the signals that ask a process to end, so that it can clear up first. One that has
/// come takes effect when this is destroyed.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  /// Throws an Error if a signal is waiting.
  static void stop_if_asked();

 private:
  static constexpr std::array numbers = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};

  std::array<sighandler_t, numbers.size()> previous_{};
};

}  // namespace onnxrun::cli
