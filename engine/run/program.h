// A model compiled for one choice of inputs and outputs.
#pragma once

#include <onnxrun/session.h>

#include <memory>
#include <mutex>
#include <vector>

#include "engine/run/context.h"
#include "shape/diagnose/explain.h"

namespace onnxrun {

/// Sequences share their items, even with the feeds, but a result must own its memory.
Tensor detached(Tensor result);

class Program {
 public:
  /// Throws if no input at all could run the model. `options.threads` is not 0.
  Program(Model model, const Options& options);

  int threads() const { return threads_; }
  size_t memory_limit() const { return memory_limit_; }
  const Plans& plans() const { return plans_; }
  /// The work on shapes that compiling took.
  int64_t loading_work() const { return loading_work_; }

  /// The user's graph before any rewrite, without the data of its weights.
  const Model& outline() const { return outline_; }

  /// Safe from many threads at once. The caller provides a ThreadScope, and has checked
  /// `options.out`. A result may or may not lie in its buffer.
  Outputs run(const Feeds& feeds, const RunOptions& options = {}, Observer* observer = nullptr);

  void drop_idle_contexts();

 private:
  /// A context's kernels are bound for a number of threads.
  struct Caller {
    int threads;
    Context context;
  };

  std::unique_ptr<Caller> take_caller();
  void give_back(std::unique_ptr<Caller> caller);

  Model outline_;
  Explainer explainer_{outline_};
  int threads_;
  size_t memory_limit_;
  std::vector<std::string> missed_fusions_;
  Plans plans_;
  int64_t loading_work_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Caller>> idle_;
};

}  // namespace onnxrun
