#include "shape/dim/work_limit.h"

#include <utility>

#include "graph/core/limits.h"
#include "graph/ir/ir.h"

namespace onnxrun {
namespace {

thread_local int64_t work_left = INT64_MAX;

}  // namespace

void charge_work(size_t units) {
  work_left -= static_cast<int64_t>(units);
  if (work_left >= 0) return;
  throw OutOfWork(ErrorKind::unsupported,
                  "the model's shapes take more work than onnxrun allows: its loops are nested "
                  "too deeply, or its sizes are too intricate");
}

WorkLimit::WorkLimit(int64_t allowed)
    : allowed_(allowed), outer_left_(std::exchange(work_left, allowed)) {}

WorkLimit::WorkLimit(const Model& model)
    : WorkLimit(limits::shape_work + (limits::shape_work_per_value * std::ssize(model.values))) {}

WorkLimit::~WorkLimit() { work_left = outer_left_; }

int64_t WorkLimit::spent() const { return allowed_ - work_left; }

}  // namespace onnxrun
