// Bounds the work of reasoning about sizes, which a few lines of a model can make exponential.
// It counts steps and not time, so that every machine gives the same answer.
#pragma once

#include <onnxrun/error.h>

#include <cstdint>

namespace onnxrun {

struct Model;

struct OutOfSteps : Error {
  using Error::Error;
};

/// A step is about as much work as handling one factor of a polynomial. Throws OutOfSteps if they
/// pass this thread's limit.
void take_steps(size_t count);

/// While it lives, it takes the place of any other limit on this thread.
class StepLimit {
 public:
  explicit StepLimit(int64_t steps);
  /// Enough for any one task on the model, other than a search.
  explicit StepLimit(const Model& model);
  StepLimit(const StepLimit&) = delete;
  StepLimit& operator=(const StepLimit&) = delete;
  ~StepLimit();

  /// Only the innermost limit can tell.
  int64_t taken() const;

 private:
  int64_t steps_;
  int64_t outer_left_;
};

}  // namespace onnxrun
