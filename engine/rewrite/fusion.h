// A fusion replaces the nodes that a pattern matches with one node.
#pragma once

#include "engine/rewrite/editor.h"

namespace onnxrun {

struct Fusion {
  /// Gives the node that takes the place of the match's root. To decline, it objects to the match
  /// and gives nothing. It may add to the match's parts.
  using Replace = std::function<std::optional<Node>(Match& match)>;

  std::string_view name;
  Pattern pattern;
  Replace replace;
  /// Every node of the match must make float32.
  bool needs_float32 = true;
};

/// The usual replacement: a node of `op` whose input is what `x` has matched.
Fusion::Replace replace_with(std::string_view op, const Pattern& x,
                             const Attributes& attributes = {});

/// Goes from the end of the graph to its beginning, so that of two matches that overlap the longer
/// is taken. At each node it tries the fusions in order.
void apply_fusions(Editor& editor, const std::vector<Fusion>& fusions);

}  // namespace onnxrun
