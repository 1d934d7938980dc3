#include "engine/cli/signals.h"

#include <onnxrun/error.h>

#include <atomic>

namespace onnxrun::cli {
namespace {

/// Any thread may get the signal, so blocking it in this one would not do.
std::atomic<int> waiting = 0;

}  // namespace

DeferredSignals::DeferredSignals() {
  for (size_t i = 0; i < numbers.size(); ++i) {
    previous_[i] = std::signal(numbers[i], [](int number) { waiting = number; });
    if (previous_[i] == SIG_IGN) std::signal(numbers[i], SIG_IGN);  // As under nohup.
  }
}

DeferredSignals::~DeferredSignals() {
  for (size_t i = 0; i < numbers.size(); ++i) std::signal(numbers[i], previous_[i]);
  if (waiting != 0) std::raise(waiting);
}

void DeferredSignals::stop_if_asked() {
  if (waiting != 0) throw Error(ErrorKind::cancelled, "interrupted");
}

}  // namespace onnxrun::cli
