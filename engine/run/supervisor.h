// Ends a run that is cancelled, late or too large.
#pragma once

#include <onnxrun/error.h>
#include <onnxrun/session.h>

#include "graph/core/memory.h"
#include "graph/ir/ir.h"
#include "kernels/core/layout.h"

namespace onnxrun {

/// The end of a run by its deadline, its caller or its memory limit. No node is to blame.
struct Interruption : Error {
  using Error::Error;
};

/// Is shown each numeric tensor of the main graph that a kernel makes, while it is there.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void see(ValueId value, const Tensor& tensor, const Layout& layout) = 0;
};

/// Lives for one run, on the thread that called it.
class Supervisor {
 public:
  Supervisor(const RunOptions& options, size_t memory_limit, Observer* observer = nullptr)
      : options_(options),
        memory_limit_(memory_limit),
        observer_(observer),
        budget_(memory_limit) {}

  /// Throws if the run has to end.
  void checkpoint() const {
    if (options_.is_cancelled && options_.is_cancelled())
      throw Interruption(ErrorKind::cancelled, "the run was cancelled");
    if (options_.deadline && std::chrono::steady_clock::now() >= *options_.deadline)
      throw Interruption(ErrorKind::cancelled, "the run has passed its deadline");
  }

  /// 0 if there is none.
  size_t memory_limit() const { return memory_limit_; }
  /// May be null.
  Observer* observer() const { return observer_; }

 private:
  const RunOptions& options_;
  size_t memory_limit_;
  Observer* observer_;
  /// Catches what no plan foresees: sizes that depend on data, and all that a Loop collects.
  MemoryBudget budget_;
};

}  // namespace onnxrun
