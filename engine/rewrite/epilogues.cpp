#include <algorithm>
#include <cfloat>
#include <cmath>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"
#include "graph/core/memory.h"
#include "kernels/core/kernel.h"
#include "shape/rules/parameters.h"
#include "shape/rules/rule.h"

namespace onnxrun {
namespace {

using Kind = PostOp::Kind;

// oneDNN allows 32, and a longer chain than this gains nothing.
constexpr size_t max_post_ops = 8;

/// y * scale + shift, with one entry for each channel.
struct ChannelAffine {
  std::vector<double> scale;
  std::vector<double> shift;
};

bool is_convolution(const Node& node) { return node.is("Conv") || node.is("ConvTranspose"); }

/// Where a matrix product takes a bias with one entry for each column.
std::optional<size_t> bias_input(const Node& node) {
  if (node.is("MatMul")) return 2;
  if (node.domain != "com.microsoft") return std::nullopt;
  if (node.op == "MatMulNBits") return 5;
  return node.op == "MatMulIntegerToFloat" ? std::optional(6) : std::nullopt;
}

bool is_normalization(const Node& node) {
  return node.is("InstanceNormalization") ||
         (node.is("BatchNormalization") && !is_training(node) && !is_per_activation(node));
}

/// Grows one node by taking in its neighbours.
class Fusion {
 public:
  Fusion(Editor& editor, Node& anchor) : editor_(editor), fused_(anchor), position_(&anchor) {}

  void run() {
    if (fused_.is("Conv")) absorb_padding();
    while (Node* next = editor_.sole_reader(result())) {
      if (next->outputs.size() != 1 || !editor_.is_ranked_float(next->output(0))) break;
      if (!absorb_affine(*next) && !absorb_bias(*next) && !absorb_post_op(*next)) break;
      fused_.epilogue.absorbed.push_back(next->op);
      fused_.outputs = next->outputs;
      // The node moves down, to where a residual has been computed too.
      editor_.remove(*std::exchange(position_, next));
    }
    editor_.replace(*position_, std::move(fused_));
  }

 private:
  ValueId result() const { return fused_.output(0); }
  const Dims& shape() const { return editor_.fact(result()).shape.value(); }

  void absorb_padding() {
    Node* pad = editor_.producer(fused_.input(0), "Pad");
    if (pad == nullptr || editor_.sole_reader(pad->output(0)) != position_) return;
    const std::string_view auto_pad = fused_.attributes.required<std::string>("auto_pad");
    if (auto_pad.starts_with("SAME") || pad->attributes.text("mode") != "constant") return;
    const auto* old_value = pad->attributes.find<float>("value");
    const auto value = pad->input(2) != no_value ? editor_.scalar(pad->input(2), 1)
                                                 : (old_value != nullptr ? *old_value : 0);
    const bool is_fixed = std::all_of(pad->inputs.begin() + 1, pad->inputs.end(), [&](ValueId id) {
      return id == no_value || editor_.model().constant(id) != nullptr;
    });
    if (value != 0 || !is_fixed) return;

    const std::vector<PadAxis> axes = pad_axes(NodeView(*pad, editor_.facts().inputs_of(*pad)));
    const size_t spatial = axes.size() - 2;
    const auto* own = auto_pad == "VALID" ? nullptr : fused_.attributes.find<Shape>("pads");
    Shape pads = own != nullptr && !own->empty() ? *own : Shape(2 * spatial, 0);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const auto [least, most] = std::minmax({axes[axis].begin.number(), axes[axis].end.number()});
      if (least < 0 || most > (axis < 2 ? 0 : INT32_MAX)) return;
      if (axis < 2) continue;
      pads[axis - 2] += axes[axis].begin.number();
      pads[spatial + axis - 2] += axes[axis].end.number();
    }
    fused_.attributes.set("pads", pads);
    fused_.attributes.set("auto_pad", std::string("NOTSET"));
    fused_.inputs[0] = pad->input(0);
    fused_.epilogue.absorbed.emplace_back("Pad");
    editor_.remove(*pad);
  }

  /// A constant with one value for each index of `axis`, or one for all.
  std::optional<std::vector<double>> along(size_t axis, ValueId id) const {
    const Tensor* tensor = editor_.weights(id);
    if (tensor == nullptr || tensor->shape().size() > shape().size() || !shape()[axis].is_number())
      return {};
    const int64_t count = shape()[axis].number();
    const std::span<const float> values = tensor->values<float>();
    if (tensor->size() == 1) return std::vector<double>(count, values[0]);
    const size_t back = shape().size() - axis;
    if (tensor->size() != count || back > tensor->shape().size() ||
        *(tensor->shape().end() - back) != count)
      return {};
    return std::vector<double>(values.begin(), values.end());
  }

  std::optional<ChannelAffine> batch_norm_affine(const Node& node) const {
    if (node.input(0) != result() || is_training(node)) return {};
    std::vector<std::span<const float>> parameters;
    for (size_t i = 1; i <= 4; ++i) {
      const Tensor* tensor = editor_.weights(node.input(i));
      if (tensor == nullptr || tensor->size() != shape()[1]) return {};
      parameters.push_back(tensor->values<float>());
    }
    ChannelAffine affine;
    for (size_t c = 0; c < parameters[0].size(); ++c) {
      affine.scale.push_back(parameters[0][c] /
                             std::sqrt(double{parameters[3][c]} + node.attributes.real("epsilon")));
      affine.shift.push_back(parameters[1][c] - (parameters[2][c] * affine.scale.back()));
    }
    return affine;
  }

  std::optional<ChannelAffine> affine_of(const Node& node) const {
    if (node.is("BatchNormalization")) return batch_norm_affine(node);
    if (!node.is("Add") && !node.is("Mul")) return {};
    const auto values = along(1, other_input(node, result()));
    if (!values) return {};
    if (node.is("Add")) return ChannelAffine{std::vector<double>(values->size(), 1), *values};
    return ChannelAffine{*values, std::vector<double>(values->size(), 0)};
  }

  Tensor scaled_weights(const Tensor& weights, const std::vector<double>& scale) const {
    Tensor scaled = uninitialized_tensor(DType::float32, weights.shape());
    const Shape& dims = weights.shape();
    const int64_t taps = weights.size() / dims[0] / dims[1];
    const int64_t rows_per_group = dims[0] / fused_.attributes.integer("group");
    const bool transposed = fused_.is("ConvTranspose");
    const float* from = weights.values<float>().data();
    float* to = scaled.mutable_values<float>().data();
    for (int64_t row = 0; row < dims[0]; ++row) {
      for (int64_t column = 0; column < dims[1]; ++column) {
        const double factor = scale[transposed ? (row / rows_per_group * dims[1]) + column : row];
        for (int64_t tap = 0; tap < taps; ++tap) *to++ = static_cast<float>(*from++ * factor);
      }
    }
    return scaled;
  }

  bool absorb_affine(const Node& next) {
    if (!is_convolution(fused_) || !fused_.epilogue.steps.empty()) return false;
    const auto affine = affine_of(next);
    // Zero padding times an infinite weight would be NaN.
    if (!affine || !std::ranges::all_of(affine->scale, [](double x) { return std::abs(x) < 1e30; }))
      return false;
    const Tensor* weights = editor_.weights(fused_.input(1));
    const Tensor* bias = editor_.weights(fused_.input(2));
    if (weights == nullptr || weights->size() == 0 ||
        (bias == nullptr && fused_.input(2) != no_value))
      return false;

    std::vector<float> shifts;
    for (size_t c = 0; c < affine->scale.size(); ++c) {
      const double old = bias != nullptr ? bias->values<float>()[c] : 0;
      shifts.push_back(static_cast<float>((old * affine->scale[c]) + affine->shift[c]));
    }
    if (!next.is("Add")) set_constant(1, scaled_weights(*weights, affine->scale));
    set_constant(2, Tensor::of({std::ssize(shifts)}, shifts));
    return true;
  }

  bool absorb_bias(const Node& next) {
    const auto bias = bias_input(fused_);
    if (!bias || !next.is("Add") || fused_.input(*bias) != no_value ||
        !fused_.epilogue.steps.empty())
      return false;
    const auto& right = editor_.fact(fused_.input(1)).shape;
    if (!right || right->size() < 2) return false;
    const auto values = along(shape().size() - 1, other_input(next, result()));
    if (values)
      set_constant(*bias,
                   Tensor::of<float>({std::ssize(*values)}, {values->begin(), values->end()}));
    return values.has_value();
  }

  void set_constant(size_t input, Tensor tensor) {
    fused_.inputs.resize(std::max(fused_.inputs.size(), input + 1), no_value);
    fused_.inputs[input] = editor_.model().add_value(fused_.name, std::move(tensor));
  }

  std::optional<PostOp> clip_of(const Node& node) const {
    const auto limit = [&](size_t i, std::string_view name, float none) {
      if (const auto* old = node.attributes.find<float>(name)) return std::optional(*old);
      return node.input(i) != no_value ? editor_.scalar(node.input(i), 1) : none;
    };
    const auto low = limit(1, "min", -FLT_MAX);
    const auto high = limit(2, "max", FLT_MAX);
    // oneDNN refuses limits that cross.
    if (node.input(0) != result() || !low || !high || !(*low <= *high)) return {};
    return PostOp{Kind::clip, *low, *high};
  }

  std::optional<PostOp> activation_of(const Node& node) const {
    const Attributes& given = node.attributes;
    if (node.is("Relu")) return PostOp{Kind::leaky_relu};
    if (node.is("LeakyRelu")) return PostOp{Kind::leaky_relu, given.real("alpha")};
    if (node.is("Clip")) return clip_of(node);
    if (node.is("Elu")) return PostOp{Kind::elu, given.real("alpha")};
    if (node.is("HardSigmoid"))
      return PostOp{Kind::hard_sigmoid, given.real("alpha"), given.real("beta")};
    if (node.is("HardSwish")) return PostOp{Kind::hard_swish};
    if (node.is("Sigmoid")) return PostOp{Kind::sigmoid};
    if (node.is("Swish") && given.real("alpha") == 1) return PostOp{Kind::swish};
    if (node.is("Tanh")) return PostOp{Kind::tanh};
    if (node.is("Gelu"))
      return PostOp{given.text("approximate") == "tanh" ? Kind::gelu_tanh : Kind::gelu};
    const bool scales = node.is("Mul") || (node.is("Div") && node.input(0) == result());
    if (!scales) return {};
    const auto value = editor_.scalar(other_input(node, result()), shape().size());
    const float factor = value && node.is("Div") ? 1 / *value : value.value_or(0);
    return std::isnormal(factor) ? std::optional(PostOp{Kind::scale, factor}) : std::nullopt;
  }

  bool absorb_post_op(const Node& next) {
    if (fused_.epilogue.steps.size() == max_post_ops) return false;
    if (const auto activation = activation_of(next)) {
      fused_.epilogue.steps.push_back(*activation);
      return true;
    }
    if (!next.is("Add") || is_normalization(fused_)) return false;
    const ValueId residual = other_input(next, result());
    if (editor_.fact(residual).shape != shape()) return false;
    fused_.inputs.resize(
        std::max({fused_.inputs.size(), first_fused_operand, fused_.schema->inputs.size()}),
        no_value);
    fused_.epilogue.steps.push_back({.kind = Kind::add, .operand = fused_.inputs.size()});
    fused_.inputs.push_back(residual);
    return true;
  }

  Editor& editor_;
  Node fused_;
  Node* position_;  ///< The last node taken in, whose place in the graph the result takes.
};

}  // namespace

void fuse(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  for (Node& node : graph.nodes) {
    const bool is_anchor = is_convolution(node) || node.is("Gemm") || bias_input(node) ||
                           is_normalization(node) || node.qualified_op() == "onnxrun.QuantizedConv";
    if (is_anchor && node.epilogue.absorbed.empty() && editor.is_ranked_float(node.output(0))) {
      Fusion(editor, node).run();
    }
  }
}

}  // namespace onnxrun
