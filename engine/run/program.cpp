#include "engine/run/program.h"

#include "engine/rewrite/passes.h"
#include "engine/run/feeds.h"
#include "graph/core/types.h"
#include "kernels/core/threads.h"
#include "shape/dim/work_limit.h"
#include "shape/infer/input_facts.h"

namespace onnxrun {

Tensor detached(Tensor result) {
  if (!holds_tensors(result.type())) return result;
  for (Tensor& item : result.mutable_values<Tensor>()) item = clone(item);
  return result;
}

Program::Program(Model model, const Options& options)
    : threads_(options.threads), memory_limit_(options.memory_limit) {
  KernelOptions kernels = kernel_options(options.backend);
  kernels.direct_convolution = options.direct_convolution || !options.optimize;
  if (const auto warning = choose_precision(options.precision, kernels))
    model.warnings.push_back(*warning);
  const WorkLimit limit(model);
  prune(model);
  require_runnable(model);
  outline_ = without_weights(model);
  if (options.optimize) missed_fusions_ = optimize(model, kernels);
  plans_ = make_plans(std::move(model), options.optimize, kernels);
  loading_work_ = limit.spent();
}

Outputs Program::run(const Feeds& feeds, const RunOptions& options, Observer* observer) {
  const Supervisor supervisor(options, memory_limit_, observer);
  const std::vector<Tensor> inputs = match_feeds(outline_, outline_.graph.inputs, feeds);
  std::vector<Buffered> buffers;
  for (size_t i = 0; options.out.size() > 0 && i < outline_.graph.outputs.size(); ++i) {
    const auto found = std::ranges::find(options.out, outline_.name(outline_.graph.outputs[i]),
                                         &Outputs::Entry::first);
    buffers.push_back(found != options.out.end() ? &*found : nullptr);
  }
  std::unique_ptr<Caller> caller = take_caller();
  std::vector<Tensor> results;
  try {
    results = caller->context.run(inputs, supervisor, options.profile, buffers);
  } catch (const RunFailure& failure) {
    give_back(std::move(caller));
    throw explainer_.explain(failure);
  } catch (const Interruption&) {
    give_back(std::move(caller));
    throw;
  }
  give_back(std::move(caller));

  if (options.profile != nullptr) options.profile->missed_fusions = missed_fusions_;
  Outputs outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.set(outline_.name(outline_.graph.outputs[i]), detached(std::move(results[i])));
  return outputs;
}

void Program::drop_idle_contexts() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

std::unique_ptr<Program::Caller> Program::take_caller() {
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = idle_.size(); i-- > 0;) {
      if (idle_[i]->threads != thread_count()) continue;
      std::unique_ptr<Caller> caller = std::move(idle_[i]);
      idle_.erase(idle_.begin() + static_cast<ptrdiff_t>(i));
      return caller;
    }
  }
  return std::make_unique<Caller>(thread_count(), Context(plans_.plain));
}

void Program::give_back(std::unique_ptr<Caller> caller) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(caller));
}

}  // namespace onnxrun
