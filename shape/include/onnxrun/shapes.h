// What can be said and done about a model's shapes without running it. All of it throws `Error`.
#pragma once

#include <onnxrun/api.h>
#include <onnxrun/dtype.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace onnxrun {

/// The size of one axis.
struct Extent {
  /// Set if it is the same in every run.
  std::optional<int64_t> size;
  /// A number, or a Python expression over the inputs' sizes. Empty if it depends on data.
  std::string expression;
};

struct TensorInfo {
  std::string name;
  DType type = DType::undefined;
  /// Absent if even the rank depends on the inputs.
  std::optional<std::vector<Extent>> shape;
  /// The type and the shape are then those of its items.
  bool is_sequence = false;
  /// It may be absent.
  bool is_optional = false;
  /// What the file claims, which may be wrong. Its expressions are the file's names for the axes.
  std::optional<std::vector<Extent>> declared_shape;
  /// Set for a map, or a sequence of maps. The type and the shape are then those of all its values.
  DType key_type = DType::undefined;
};

/// "float32[batch, 3, (h+1)//2]"
ONNXRUN_API std::string to_string(const TensorInfo& info);

/// Sizes of dynamic axes, by name.
using Sizes = std::map<std::string, int64_t>;

/// An axis of an input, and the name of its size.
struct DynamicAxis {
  std::string input;
  int64_t axis = 0;
  std::string name;
};

struct Problem {
  /// An error stops every run. Anything else is a warning.
  bool is_error = false;
  std::string message;
  /// The node at the cause, or empty.
  std::string node;
  std::vector<std::string> tensors;
};

struct Shapes {
  /// Each symbol, with the first axis that has it.
  std::vector<DynamicAxis> symbols;
  /// What the expressions take for granted, in words.
  std::vector<std::string> assumptions;
  /// The inputs, weights and node outputs of the main graph.
  std::vector<TensorInfo> tensors;
  /// The errors that leave the tensors behind them unknown.
  std::vector<Problem> problems;
};

struct ShapesOptions {
  /// Numbers to put in the place of symbols.
  Sizes dims = {};
  /// Where to write the model with every tensor annotated, if anywhere.
  std::filesystem::path save = {};
};

ONNXRUN_API Shapes shapes(const std::filesystem::path& model, const ShapesOptions& options = {});

struct CheckOptions {
  /// Checks the model at these sizes only.
  Sizes dims = {};
};

struct Checkup {
  /// Each independent fault, once. Errors come first.
  std::vector<Problem> problems;
  /// The sizes that the model accepts, in words: "h must be a multiple of 8".
  std::vector<std::string> rules;
};

ONNXRUN_API Checkup check(const std::filesystem::path& model, const CheckOptions& options = {});

struct RepairOptions {
  /// Axes to free although they are declared fixed.
  std::vector<DynamicAxis> dynamic = {};
};

struct Change {
  /// The node that was changed, or empty.
  std::string node;
  std::string description;
  std::string reason;
};

struct Repairs {
  std::vector<Change> changes;
  /// The warnings that `check` still has for the new file.
  std::vector<Problem> remaining;
  /// The runs on random inputs that were made to test it, and how each went.
  std::vector<std::string> evidence = {};
};

/// Writes a mended copy of the model to `output`. If no repair fits, or if two fit that give
/// different results, it writes nothing and throws an Error that lists what it found.
ONNXRUN_API Repairs repair(const std::filesystem::path& model, const std::filesystem::path& output,
                           const RepairOptions& options = {});

}  // namespace onnxrun
