// The ways in which one node could be mended, each with a cost: how far it strays from what the
// author evidently meant.
#pragma once

#include <onnxrun/shapes.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "shape/facts/node_view.h"
#include "shape/infer/history.h"

namespace onnxrun {

struct Edit {
  enum class Kind {
    none,
    unmerge,   ///< A list of sizes is read against an earlier shape.
    unfreeze,  ///< Traced numbers in a list of sizes give way to what they stood for.
    range,     ///< A constant 0, 1, 2... gets the length that it stood for.
    repeat,    ///< Likewise a constant that repeats itself along some axes, or rises evenly.
    triangle,  ///< Likewise a causal mask.
    perm,
    rewrite,  ///< The node does without an attribute that holds traced numbers.
  };

  Kind kind = Kind::none;
  /// The new list of sizes, the new shape of the constant, the new perm, or the sizes that a
  /// rewrite frees.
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
  /// The new starts of a Slice, if those change too.
  Dims starts;
  /// For a rewrite: the new node, and words for what it had and what it has.
  std::optional<Node> rewritten;
  std::string written;
  std::string words;

  bool replaces_constant() const {
    return kind == Kind::range || kind == Kind::repeat || kind == Kind::triangle;
  }
  /// "[batch, -1]"
  std::string describe() const;
  /// The sizes in `entries` and `starts`.
  Dims sizes() const;
};

/// The sizes that some symbols had when the model was traced, and its constants were written.
struct Trace {
  Sizes sizes;
  /// The symbols whose sizes the file declared. The others have only some size that fits.
  std::set<std::string> declared;

  /// Puts those sizes in the place of their symbols.
  Dim at(const Dim& dim) const;
  Dims at(Dims dims) const;
  bool affects(const Dim& dim) const;
  /// What a size was in the traced run, if it varies with the traced symbols and no others.
  std::optional<int64_t> number(const Dim& dim) const;
  /// "batch = 1 and time = 13 to 16": as much as the numbers that `dims` were tell of their
  /// symbols.
  std::string describe(const Dims& dims, std::string_view verb = "=") const;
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

/// What each part of a Split was of `total`, if they were all alike.
std::optional<Dim> equal_share(const Dims& parts, const Dim& total, const Surroundings& around);

/// Whether it is a pool that may have been meant to cover its map.
bool has_large_kernel(const Node& node);

bool has_output_shape(const Node& node);
/// What an axis of such a ConvTranspose's input may have been, with "same" padding or with none.
Shape sizes_behind_output_shape(const NodeView& node, size_t axis);

/// For reading a number as a size that nothing around it suggests.
int cost_of_freeing(const Dim& number, const Dim& size);

/// Each includes the node as it is written, unless that cannot work.
std::vector<Edit> reshape_edits(const Node& node, const Surroundings& around);
/// For the other nodes with a list of sizes.
std::vector<Edit> expansion_edits(const Node& node, const Surroundings& around);
std::vector<Edit> constant_edits(const Node& node, const Surroundings& around);
std::vector<Edit> attribute_edits(const Node& node, const Surroundings& around);
std::vector<Edit> transpose_edits(const Node& node, const Surroundings& around);

/// Those of the above that suit the node, cheapest first and without repeats.
std::vector<Edit> possible_edits(const Node& node, const Surroundings& around);

}  // namespace onnxrun
