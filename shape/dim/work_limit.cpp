#include "shape/dim/work_limit.h"

#include <utility>

#include "graph/core/limits.h"
#include "graph/ir/ir.h"

namespace onnxrun {
namespace {

thread_local int64_t steps_left = INT64_MAX;

}  // namespace

void take_steps(size_t count) {
  steps_left -= static_cast<int64_t>(count);
  if (steps_left >= 0) return;
  throw OutOfSteps(ErrorKind::unsupported,
                   "the model's shapes take more work than onnxrun allows: its loops are nested "
                   "too deeply, or its sizes are too intricate");
}

StepLimit::StepLimit(int64_t steps)
    : steps_(steps), outer_left_(std::exchange(steps_left, steps)) {}

StepLimit::StepLimit(const Model& model)
    : StepLimit(limits::shape_steps + (limits::shape_steps_per_value * std::ssize(model.values))) {}

StepLimit::~StepLimit() { steps_left = outer_left_; }

int64_t StepLimit::taken() const { return steps_ - steps_left; }

}  // namespace onnxrun
