#include <onnxrun/compare.h>

#include <cmath>
#include <unordered_map>

#include "engine/api/sketch.h"
#include "engine/run/program.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "kernels/dispatch/registry.h"

namespace onnxrun {

/// What is left of one run of a Session: its outputs, and sketches of the file's other tensors.
class ObservedRun : Observer {
 public:
  ObservedRun(const Session& session, const Feeds& feeds)
      : model_(session.program()->outline()), outputs_(session.observe(feeds, *this)) {
    std::unordered_map<ValueId, ValueId> quantized_from;
    for (const Node& node : model_.graph.nodes) {
      if (node.is("QuantizeLinear")) quantized_from.emplace(node.output(0), node.inputs[0]);
      if (node.is("DequantizeLinear") && quantized_from.contains(node.inputs[0]))
        dequantized_.emplace(model_.name(quantized_from.at(node.inputs[0])),
                             model_.name(node.output(0)));
    }
  }

  const Model& model() const { return model_; }
  const Outputs& outputs() const { return outputs_; }
  const Sketch* sketch(const std::string& name) const {
    const auto found = sketches_.find(name);
    return found != sketches_.end() ? &found->second : nullptr;
  }
  /// The sketch to hold against the reference's. Where this file alone quantizes the tensor, it is
  /// that of the dequantized one: quantizers drop a Relu, and give its name to the tensor before.
  const Sketch* counterpart(const std::string& name, const ObservedRun& reference) const {
    const bool is_rounded = dequantized_.contains(name) && !reference.dequantized_.contains(name);
    return sketch(is_rounded ? dequantized_.at(name) : name);
  }

 private:
  void see(ValueId value, const Tensor& tensor, const Layout& layout) override {
    // Rewrites add their values at the end.
    if (value != no_value && value < std::ssize(model_.values) && !model_.values[value].is_hidden)
      sketches_.try_emplace(model_.name(value), tensor, layout);
  }

  Model model_;
  std::unordered_map<std::string, Sketch> sketches_;
  std::unordered_map<std::string, std::string> dequantized_;
  Outputs outputs_;
};

namespace {

/// A conversion to float16 may have changed the types of the inputs too.
Feeds in_declared_types(const Feeds& feeds, const Session& session) {
  Feeds converted = feeds;
  for (const TensorInfo& input : session.inputs()) {
    const Tensor* feed = feeds.find(input.name);
    if (feed == nullptr || feed->type() == input.type || !is_floating(feed->type()) ||
        !is_floating(input.type))
      continue;
    Tensor tensor(input.type, feed->shape());
    for (int64_t i = 0; i < tensor.size(); ++i)
      write_element(input.type, tensor.mutable_data(), i,
                    read_element<double>(feed->type(), feed->data(), i));
    converted.set(input.name, tensor);
  }
  return converted;
}

ObservedRun run_trial(const std::filesystem::path& model, const Feeds& feeds,
                      const CompareOptions& given) {
  KernelOptions kernels = kernel_options(given.options.backend);
  if (const auto lack = choose_precision(given.options.precision, kernels))
    throw Error(ErrorKind::argument, "there is nothing to compare: " + *lack);
  if (given.other.empty()) return {Session(model, given.options), feeds};
  Options options = given.options;
  options.optimize = false;
  try {
    const Session session(given.other, options);
    return {session, in_declared_types(feeds, session)};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::file) throw;  // It names the file.
    throw Error(error.kind(), format("in {}: {}", quote(given.other.string()), error.what()),
                error.node(), error.tensors());
  }
}

Comparison compare_runs(const ObservedRun& reference, const ObservedRun& trial, double tolerance) {
  Comparison comparison{.warnings = trial.model().warnings};
  for (const auto& [name, wanted] : reference.outputs()) {
    Difference& difference = comparison.outputs.emplace_back(name);
    if (const Tensor* result = trial.outputs().find(name)) {
      measure(*result, wanted, difference);
    } else {
      difference = {.tensor = name, .error = INFINITY, .note = "is no output of the other file"};
    }
    comparison.passed &= difference.error <= tolerance;
  }
  const Model& model = reference.model();
  for (const Node& node : model.graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (id == no_value || model.values[id].is_hidden) continue;
      Difference difference{model.name(id), node.name, label_of(node)};
      const auto output =
          std::ranges::find(comparison.outputs, difference.tensor, &Difference::tensor);
      const Sketch* wanted = reference.sketch(difference.tensor);
      const Sketch* result = trial.counterpart(difference.tensor, reference);
      if (output != comparison.outputs.end()) {
        std::tie(output->node, output->op) = std::tie(difference.node, difference.op);
        difference = *output;
      } else if (wanted != nullptr && result != nullptr && result->is_like(*wanted)) {
        result->measure_from(*wanted, difference);
      } else {
        continue;
      }
      ++comparison.compared;
      if (difference.error > tolerance) comparison.diverging.push_back(difference);
    }
  }
  return comparison;
}

}  // namespace

Comparison compare(const std::filesystem::path& model, const Feeds& feeds,
                   const CompareOptions& options) {
  return guarded([&] {
    if (!std::isfinite(options.tolerance) || options.tolerance < 0)
      throw Error(ErrorKind::argument,
                  format("tolerance must be a finite number from 0 on, not {}", options.tolerance));
    // The trial goes first, so that a mistake in its options costs no run.
    const ObservedRun trial = run_trial(model, feeds, options);
    const ObservedRun reference(Session(model, {.threads = options.options.threads,
                                                .optimize = false,
                                                .memory_limit = options.options.memory_limit,
                                                .weights = options.options.weights,
                                                .backend = "native"}),
                                feeds);
    return compare_runs(reference, trial, options.tolerance);
  });
}

}  // namespace onnxrun
