// The message for a run that its memory limit refuses.
#pragma once

#include "engine/compile/plan.h"
#include "engine/run/supervisor.h"

namespace onnxrun {

struct SizedTensor {
  std::string name;
  Fact fact;
  size_t bytes;
};

/// Thrown by the first segment that does not fit.
struct Shortage : Interruption {
  explicit Shortage(size_t bytes) : Interruption(ErrorKind::memory, {}), needed(bytes) {}

  /// By the run so far, and that segment.
  size_t needed;
  /// What the segment computes.
  std::vector<SizedTensor> tensors;
};

/// The least that a whole run needs, as far as its sizes follow from those of the feeds.
size_t forecast(const Plan& plan, std::span<const Tensor> feeds);

/// It states the forecast, if that is more than the shortage.
Interruption refusal(Shortage shortage, const Plan& plan, std::span<const Tensor> feeds,
                     size_t limit);

}  // namespace onnxrun
