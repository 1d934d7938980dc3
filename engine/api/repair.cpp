// Repairs belong to the shape layer. Only trying them out takes a run.
#include "shape/repair/repair.h"

#include <random>

#include "engine/run/program.h"
#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

// A model may loop without end, or ask for any amount of memory.
constexpr int64_t most_nodes_run = 1'000'000;
constexpr size_t most_bytes = size_t{4} << 30;
constexpr std::chrono::seconds longest_run{60};

/// Integers are 0 or 1, which are valid indices and masks alike.
Feeds random_feeds(const Model& model, const Sizes& sizes) {
  Feeds feeds;
  for (size_t i = 0; const Fact& fact : intended_inputs(model).facts) {
    Shape shape;
    for (const Dim& size : fact.shape.value_or(Dims{}))
      shape.push_back(evaluate(size, sizes).value_or(1));
    Tensor tensor(fact.type, shape);
    std::mt19937 random(i);
    std::normal_distribution<float> normal;
    for (int64_t at = 0; at < tensor.size() && is_arithmetic(fact.type); ++at) {
      const float value = normal(random);
      write_element(fact.type, tensor.mutable_data(), at,
                    is_floating(fact.type) ? value : (value > -0.5F ? 1 : 0));
    }
    feeds.set(model.name(model.graph.inputs[i++]), tensor);
  }
  return feeds;
}

/// Without rewrites, since it is the file that is on trial.
Runner load_for_trial(Model model) {
  const ThreadScope scope(default_thread_count());
  const auto program = std::make_shared<Program>(
      std::move(model), Options{.threads = default_thread_count(), .optimize = false});
  return [program](const Sizes& sizes) {
    const ThreadScope threads(program->threads());
    const MemoryBudget budget(most_bytes);
    int64_t nodes_run = 0;
    return program->run(random_feeds(program->outline(), sizes),
                        {.deadline = std::chrono::steady_clock::now() + longest_run,
                         .is_cancelled = [&] { return ++nodes_run > most_nodes_run; }});
  };
}

}  // namespace

Repairs repair(const std::filesystem::path& model, const std::filesystem::path& output,
               const RepairOptions& options) {
  return guarded([&] { return repair_file(model, output, options, load_for_trial); });
}

}  // namespace onnxrun
