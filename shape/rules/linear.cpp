// Matrix products and normalisations.
#include "graph/types.h"
#include "shape/geometry.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void gemm(const NodeView& node) {
  node.require_same_type();
  node.require_rank(0, 2);
  node.require_rank(1, 2);
  const size_t a_inner = node.attributes().flag("transA") ? 0 : 1;
  const size_t b_inner = node.attributes().flag("transB") ? 1 : 0;
  node.require_equal({0, a_inner}, {1, b_inner}, "the inner sizes of A and B");
  const Dims result = {node.size({0, 1 - a_inner}), node.size({1, 1 - b_inner})};
  if (node.has_input(2)) node.require_stretchable(2, result);
  check_epilogue(node, result);
  node.set_shape(0, result);
}

void matmul(const NodeView& node) {
  node.require_same_type();
  node.require_min_rank(0, 1);
  node.require_min_rank(1, 1);
  const size_t a_rank = node.rank(0);
  const size_t b_rank = node.rank(1);
  node.require_equal({0, a_rank - 1}, {1, b_rank > 1 ? b_rank - 2 : 0},
                     "the inner sizes of A and B");
  Dims result = node.broadcast_inputs(0, 1, 2);
  if (a_rank > 1) result.push_back(node.size({0, a_rank - 2}));
  if (b_rank > 1) result.push_back(node.size({1, b_rank - 1}));
  check_epilogue(node, result);
  node.set_shape(0, result);
}

/// What a rewrite makes of two MatMuls and a Softmax. K has its keys as columns.
void fused_attention(const NodeView& node) {
  node.require_same_type();
  node.require_type(0, [](DType type) { return type == DType::float32; }, "type float32");
  node.require_min_rank(0, 2);
  const size_t rank = node.rank(0);
  for (const size_t i : {1, 2}) node.require_rank(i, rank);
  const Dim depth = node.require_equal({0, rank - 1}, {1, rank - 2}, "the inner sizes of Q and K");
  node.require({Requirement::Kind::at_least, depth, 1}, [] { return Fault("has empty queries"); });
  Dims scores = {node.size({0, rank - 2}), node.size({1, rank - 1})};
  if (node.has_input(3) && node.rank(3) > rank) node.require_rank(3, rank);
  for (size_t back = 1; node.has_input(3) && back <= std::min<size_t>(node.rank(3), 2); ++back) {
    const Dim& size = node.size({3, node.rank(3) - back});
    node.require({Requirement::Kind::broadcastable, scores[2 - back], size}, [&] {
      return Fault(format("cannot add a mask of {} to scores of {}", node.shape(3), scores));
    });
    scores[2 - back] = broadcast(scores[2 - back], size);
  }
  node.require_size({2, rank - 2}, scores[1], "one for each key");
  Dims result = node.broadcast_inputs(0, node.input_count() - 1, 2);
  result.insert(result.end(), {scores[0], node.size({2, rank - 1})});
  node.set_shape(0, result);
}

void require_one_per_channel(const NodeView& node) {
  node.require_type(0, is_floating, "a floating-point type");
  for (size_t i = 1; i < node.input_count(); ++i) {
    node.require_type(i, is_floating, "a floating-point type");
    node.require_rank(i, 1);
    if (node.rank(0) == 1) {
      node.require_size({i, 0}, 1, "a vector has one channel");
    } else {
      node.require_equal({0, 1}, {i, 0}, format("the channels of X and of {}", node.role(i)));
    }
  }
}

void batch_normalization(const NodeView& node) {
  for (size_t i = 1; i < 3; ++i) node.set_type(i, node.type(3));
  node.require_min_rank(0, 1);
  require_one_per_channel(node);
  node.set_shape(0, node.shape(0));
  if (node.node().outputs.size() > 3) {
    throw Fault::unsupported("has the saved statistics of old opsets among its outputs");
  }
  if (!is_training(node.node())) return;
  for (size_t i = 1; i < 3; ++i) node.set_shape(i, node.shape(3));
}

void instance_normalization(const NodeView& node) {
  node.require_min_rank(0, 3);
  node.require_same_type();
  require_one_per_channel(node);
  node.set_shape(0, node.shape(0));
}

void layer_normalization(const NodeView& node) {
  const DType stash = dtype_from_onnx(node.attributes().integer("stash_type", 1));
  for (size_t i = 1; i < 3; ++i) node.set_type(i, stash);
  node.require_same_type();
  for (size_t i = 1; i < node.input_count(); ++i) node.require_stretchable(i, node.shape(0));
  node.set_shape(0, node.shape(0));
  Dims statistics = node.shape(0);
  std::fill(statistics.begin() + static_cast<ptrdiff_t>(node.axis(-1)), statistics.end(), 1);
  for (size_t i = 1; i < 3; ++i) node.set_shape(i, statistics);
}

void softmax(const NodeView& node) {
  node.require_type(0, is_floating, "a floating-point type");
  softmax_axes(node);
  node.set_shape(0, node.shape(0));
}

}  // namespace

std::pair<size_t, size_t> softmax_axes(const NodeView& node) {
  if (node.opset() < 13) return {node.axis(1), node.rank(0)};
  const size_t axis = node.axis(-1);
  return {axis, axis + 1};
}

bool is_training(const Node& batch_norm) {
  return batch_norm.opset >= 14 ? batch_norm.attributes.flag("training_mode")
                                : batch_norm.outputs.size() > 1;
}

void check_epilogue(const NodeView& node, const Dims& result) {
  for (const PostOp& step : node.node().epilogue.steps) {
    if (step.kind != PostOp::Kind::add) continue;
    node.require_rank(step.operand, result.size());
    for (size_t axis = 0; axis < result.size(); ++axis) {
      node.require_size({step.operand, axis}, result[axis], "that of the result");
    }
  }
}

std::vector<Rule> linear_rules() {
  return {
      {"BatchNormalization", "X scale B mean var", batch_normalization, 7},
      {"Gemm", "A B C?", gemm},
      {"InstanceNormalization", "X scale B", instance_normalization},
      {"LayerNormalization", "X scale B?", layer_normalization},
      {"LogSoftmax", "input", softmax},
      {"MatMul", "A B", matmul},
      {"Softmax", "input", softmax},
      {"onnxrun.Attention", "Q K V mask?", fused_attention},
  };
}

}  // namespace onnxrun
