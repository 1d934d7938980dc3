// What runs on random inputs show, beyond what inference proves.
#pragma once

#include <functional>

#include "graph/onnx/model_file.h"
#include "shape/sizes/analysis.h"

namespace onnxrun {

/// Runs a model on random inputs, which takes the engine. An input's elements are always the same
/// sequence, so a larger batch begins with the samples of a smaller one.
using Runner = std::function<NamedTensors(const Sizes&)>;
using Loader = std::function<Runner(Model)>;

/// Whether two models give the same results at the first few sizes. Not if either fails.
bool agree(const Loader& load, Model first, Model second, const std::vector<Sizes>& samples);

struct Evidence {
  /// What was run, and how it went.
  std::vector<std::string> lines;
  /// Sizes at which the result fails, although inference has nothing against them.
  std::vector<Problem> failures;
  /// Set if the result does not do what the original did.
  std::optional<Problem> mismatch;
  /// The symbol of a batch that was traced at 1, if its samples now depend on each other.
  std::string mixed_batch;
};

/// Runs the file before and after its edits at the `traced` sizes, and the result at others.
Evidence gather_evidence(const Loader& load, ModelFile& file, const Sizes& traced);

}  // namespace onnxrun
