// Repairs belong to the shape layer. Only comparing two of them takes a run.
#include "shape/repair/repair.h"

#include <cmath>
#include <random>

#include "engine/run/program.h"
#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

constexpr size_t most_samples = 3;
// A model may loop without end, or ask for any amount of memory.
constexpr int64_t most_nodes_run = 1'000'000;
constexpr size_t most_bytes = size_t{4} << 30;

/// Integers are 0 or 1, which are valid indices and masks alike.
Feeds random_feeds(const Model& model, const Sizes& sizes, std::mt19937& random) {
  Feeds feeds;
  for (size_t i = 0; const Fact& fact : intended_inputs(model).facts) {
    Shape shape;
    for (const Dim& size : fact.shape.value_or(Dims{}))
      shape.push_back(evaluate(size, sizes).value_or(1));
    Tensor tensor(fact.type, shape);
    std::normal_distribution<float> normal;
    for (int64_t at = 0; at < tensor.size(); ++at) {
      const float value = normal(random);
      write_element(fact.type, tensor.mutable_data(), at,
                    is_floating(fact.type) ? value : (value > -0.5F ? 1 : 0));
    }
    feeds.set(model.name(model.graph.inputs[i++]), tensor);
  }
  return feeds;
}

bool are_close(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    const auto x = read_element<double>(a.type(), a.data(), i);
    const auto y = read_element<double>(b.type(), b.data(), i);
    if (std::isnan(x) != std::isnan(y)) return false;
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
    if (x != y && !std::isnan(x)) worst = std::max(worst, std::abs(x - y));
  }
  return worst <= 1e-5 * largest;
}

/// Models that cannot be run cannot be shown to agree.
bool agree(Model first, Model second, const std::vector<Sizes>& samples) {
  const ThreadScope scope(default_thread_count());
  std::mt19937 random(1);
  int64_t nodes_run = 0;
  const RunOptions options{.is_cancelled = [&] { return ++nodes_run > most_nodes_run; }};
  try {
    Program one(std::move(first), {});
    Program other(std::move(second), {});
    const MemoryBudget budget(most_bytes);
    for (const Sizes& sizes : std::span(samples).first(std::min(samples.size(), most_samples))) {
      const Feeds feeds = random_feeds(one.outline(), sizes, random);
      const auto tensor = &NamedTensors::Entry::second;
      if (!std::ranges::equal(one.run(feeds, options), other.run(feeds, options), are_close, tensor,
                              tensor))
        return false;
    }
  } catch (const Error&) {
    return false;
  }
  return !samples.empty();
}

}  // namespace

Repairs repair(const std::filesystem::path& model, const std::filesystem::path& output,
               const RepairOptions& options) {
  return guarded([&] { return repair_file(model, output, options, agree); });
}

}  // namespace onnxrun
