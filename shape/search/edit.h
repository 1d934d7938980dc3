// The ways in which one node could be mended, each with a cost: how far it strays from what the
// author evidently meant.
#pragma once

#include <onnxrun/shapes.h>

#include <optional>
#include <string>
#include <vector>

#include "shape/infer/history.h"

namespace onnxrun {

struct Edit {
  enum class Kind {
    none,
    unmerge,   ///< A list of sizes is read against an earlier shape.
    unfreeze,  ///< Traced numbers in a list of sizes give way to what they stood for.
    range,     ///< A constant 0, 1, 2... gets the length that it stood for.
    repeat,    ///< Likewise a constant that repeats itself along an axis.
    perm,
  };

  Kind kind = Kind::none;
  /// The new list of sizes, the new shape of the constant, or the new perm.
  Dims entries;
  int cost = 0;
  std::string reason;
  /// The input of the node that is replaced.
  size_t input = 0;
  /// Axes along which only the first slice is kept: of that constant, or of an Expand's data.
  std::vector<size_t> collapsed;
  /// A Resize gets a multiple of its input's size, for want of a tensor that has the size.
  bool guesses_scale = false;
  /// A Reshape keeps numbers that cut across the freed axes.
  bool scrambles = false;

  bool replaces_constant() const { return kind == Kind::range || kind == Kind::repeat; }
};

/// The sizes that some symbols had when the model was traced, and its constants were written.
struct Trace {
  Sizes sizes;

  /// Puts those sizes in the place of their symbols.
  Dim at(const Dim& dim) const;
  Dims at(Dims dims) const;
  bool affects(const Dim& dim) const;
  /// What a size was in the traced run, if it varies with the traced symbols and no others.
  std::optional<int64_t> number(const Dim& dim) const;
  /// "batch = 1 and time = 16", of the symbols in `dims`.
  std::string describe(const Dims& dims) const;
  /// The same as the reason for an edit.
  std::string blame(const Dims& dims) const;
};

/// What is known when inference arrives at a node.
struct Surroundings {
  const Inference& facts;
  const History& history;
  const Trace& trace;
  /// The different sizes so far that the trace affects.
  const Dims& traced_sizes;
};

/// The input that holds a node's list of sizes, if it is one that tracing may have frozen.
std::optional<size_t> size_list_input(const Node& node);

/// The node's perm, or its list of sizes as far as that is known.
std::optional<Dims> written_entries(const Node& node, const Inference& facts);

Fact size_list(const Dims& entries);

bool repeats_along(const Tensor& constant, size_t axis);

/// For reading a number as a size that nothing around it suggests.
int cost_of_freeing(const Dim& number, const Dim& size);

/// Each includes the node as it is written, unless that cannot work.
std::vector<Edit> reshape_edits(const Node& node, const Surroundings& around);
/// For the other nodes with a list of sizes.
std::vector<Edit> expansion_edits(const Node& node, const Surroundings& around);
std::vector<Edit> constant_edits(const Node& node, const Surroundings& around);
std::vector<Edit> transpose_edits(const Node& node, const Surroundings& around);

/// Those of the above that suit the node, cheapest first and without repeats.
std::vector<Edit> possible_edits(const Node& node, const Surroundings& around);

}  // namespace onnxrun
