// Bounds the work of reasoning about sizes, which a few lines of a model can make exponential.
// It counts units of work and not time, so that every machine gives the same answer.
#pragma once

#include <onnxrun/error.h>

#include <cstdint>

namespace onnxrun {

struct Model;

struct OutOfWork : Error {
  using Error::Error;
};

/// A unit is about as much work as handling one factor of a polynomial. Throws OutOfWork if they
/// pass this thread's limit.
void charge_work(size_t units);

/// While it lives, it takes the place of any other limit on this thread.
class WorkLimit {
 public:
  explicit WorkLimit(int64_t allowed);
  /// Enough for any one task on the model, other than a search.
  explicit WorkLimit(const Model& model);
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;
  ~WorkLimit();

  /// Only the innermost limit can tell.
  int64_t spent() const;

 private:
  int64_t allowed_;
  int64_t outer_left_;
};

}  // namespace onnxrun
