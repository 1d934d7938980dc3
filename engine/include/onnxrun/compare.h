// How far a precision, a backend, the rewrites or another file are from a model as it is written.
#pragma once

#include <onnxrun/api.h>
#include <onnxrun/session.h>

#include <filesystem>
#include <string>
#include <vector>

namespace onnxrun {

struct CompareOptions {
  /// What to try. The reference shares only its threads, its weights and its memory limit.
  Options options = {};
  /// A file to try in the place of the model. It runs without rewrites, so that it has all of its
  /// tensors, and gets floating feeds in the types that it declares.
  std::filesystem::path other = {};
  double tolerance = 1e-2;
};

struct Difference {
  std::string tensor;
  /// The model's node that makes it, and its operator. Either may be empty.
  std::string node;
  std::string op;
  /// The 2-norm of the difference over that of the reference. It is exact for outputs, and within a
  /// few percent for other tensors. For an output of integers, it is at least the share that
  /// differ.
  double error = 0;
  /// Why no error can be measured, such as that the shapes differ. `error` is then infinite.
  std::string note = {};
};

struct Comparison {
  /// Whether every output is within the tolerance.
  bool passed = true;
  std::vector<Difference> outputs;
  /// The tensors that are past the tolerance, in the model's order.
  std::vector<Difference> diverging;
  /// How many tensors both runs have made. Those inside a fusion or a subgraph are not among them.
  size_t compared = 0;
  /// Those of loading the trial.
  std::vector<std::string> warnings;
};

/// Runs what is to be tried, and the model as it is written. It holds one Session at a time, and a
/// few kilobytes for each tensor. Throws `Error`, also if the precision is out of reach.
ONNXRUN_API Comparison compare(const std::filesystem::path& model, const Feeds& feeds,
                               const CompareOptions& options = {});

}  // namespace onnxrun
