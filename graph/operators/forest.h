// The inputs of onnxrun.TreeEnsemble, which every form of tree ensemble is lowered to. Both are
// float64 tensors with one of these structs in each row. Lowering has checked all indices.
#pragma once

namespace onnxrun {

/// The first nodes are the roots. Every comparison is a test for a closed range, which NaN fails.
struct TreeNode {
  double low;
  double high;
  /// -1 for a leaf.
  double feature;
  /// The node for a value outside the range, after which comes the one for a value inside it. For a
  /// leaf, the first of its weights.
  double next;
};

struct LeafWeight {
  double value;
  /// -1 for the one weight of a leaf that has none.
  double target;
  double is_last;
};

}  // namespace onnxrun
