// Grows a node that does heavy work by the elementwise nodes that follow it. A scale and a shift
// for each channel go into a convolution's weights. Activations and residuals become post-ops.
#include <algorithm>
#include <cmath>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "kernels/dispatch/registry.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// A longer chain gains nothing.
constexpr size_t most_post_ops = 8;

/// y * scale + shift, with one entry for each channel.
struct ChannelAffine {
  std::vector<double> scale;
  std::vector<double> shift;
};

class EpilogueFusion {
 public:
  EpilogueFusion(Editor& editor, const Node& anchor)
      : editor_(editor), fused_(anchor), position_(&anchor) {}

  void run() {
    while (const Node* next = editor_.sole_reader(result())) {
      if (next->outputs.size() != 1 || !editor_.is_ranked_float(next->output(0))) break;
      const std::string label = label_of(fused_) + "+" + next->op;
      if (!absorb_affine(*next) && !absorb_function(*next) && !absorb_residual(*next)) break;
      fused_.label = label;
      fused_.outputs = next->outputs;
      // The node moves down, to where a residual has been computed too.
      editor_.remove(*std::exchange(position_, next));
    }
    explain_end();
    editor_.replace(*position_, std::move(fused_));
  }

 private:
  ValueId result() const { return fused_.output(0); }
  const Dims& shape() const { return editor_.fact(result()).shape.value(); }
  bool takes_affine() const { return fused_.is("Conv") || fused_.is("ConvTranspose"); }

  std::optional<ChannelAffine> batch_norm_affine(const Node& node) const {
    const BatchNormParameters parameters = batch_norm_parameters(node);
    if (node.input(0) != result() || parameters.is_training) return {};
    std::vector<std::span<const float>> inputs;
    for (size_t i = 1; i <= 4; ++i) {
      const Tensor* tensor = editor_.weights(node.input(i));
      if (tensor == nullptr || tensor->size() != shape()[1]) return {};
      inputs.push_back(tensor->values<float>());
    }
    ChannelAffine affine;
    for (size_t c = 0; c < inputs[0].size(); ++c) {
      affine.scale.push_back(inputs[0][c] / std::sqrt(double{inputs[3][c]} + parameters.epsilon));
      affine.shift.push_back(inputs[1][c] - (inputs[2][c] * affine.scale.back()));
    }
    return affine;
  }

  std::optional<ChannelAffine> affine_of(const Node& node) const {
    if (node.is("BatchNormalization")) return batch_norm_affine(node);
    if (!node.is("Add") && !node.is("Mul")) return {};
    const auto values = values_along(editor_.weights(other_input(node, result())), shape(), 1);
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
    const auto affine = takes_affine() ? affine_of(next) : std::nullopt;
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
    if (!next.is("Add"))
      set_constant(editor_.model(), fused_, 1, scaled_weights(*weights, affine->scale));
    set_constant(editor_.model(), fused_, 2, Tensor::of({std::ssize(shifts)}, shifts));
    return true;
  }

  /// What an activation, or a PRelu, a Mul or a Div with one constant, does to the result.
  Formula function_of(const Node& node) const {
    const bool reads_it_first = node.input(0) == result();
    if (node.has(Trait::activation) && reads_it_first)
      return formula_of(NodeView(node, editor_.facts().inputs_of(node)));
    if (node.is("PRelu") && reads_it_first) {
      const auto slope = editor_.scalar(node.input(1), shape().size());
      return slope ? Formula{{Unary::Kind::leaky_relu, *slope}} : Formula{};
    }
    if (!node.is("Mul") && !(node.is("Div") && reads_it_first)) return {};
    const auto value = editor_.scalar(other_input(node, result()), shape().size());
    const float factor = value && node.is("Div") ? 1 / *value : value.value_or(0);
    // Adding -0 changes no bit, not even the sign of a zero.
    return std::isnormal(factor) ? Formula{{Unary::Kind::affine, factor, -0.0F}} : Formula{};
  }

  bool absorb_function(const Node& next) {
    const Formula formula = function_of(next);
    if (post_ops(fused_).size() + formula.size() > most_post_ops) return false;
    for (const Unary& function : formula) fused_.add_post_op(function);
    return !formula.empty();
  }

  bool may_be_residual(const Node& node) const {
    return node.is("Add") && fused_.has(Trait::takes_residuals) &&
           post_ops(fused_).size() < most_post_ops;
  }

  bool absorb_residual(const Node& next) {
    const ValueId residual = other_input(next, result());
    if (!may_be_residual(next) || editor_.fact(residual).shape != shape()) return false;
    fused_.add_post_op({}, residual);
    return true;
  }

  /// Notes why a node that is usually absorbed has not been.
  void explain_end() const {
    for (const Node* next : editor_.readers(result())) {
      if (next == nullptr) continue;
      const std::string result_name = quote(editor_.model().name(result()));
      const auto note = [&](const std::string& reason) {
        editor_.note_miss("epilogue", *next, reason);
      };
      const bool is_usual =
          next->has(Trait::activation) || (next->is("BatchNormalization") && takes_affine());
      if (editor_.sole_reader(result()) == nullptr) {
        if (is_usual) note(format("something else reads {} too", result_name));
      } else if (is_usual) {
        note(post_ops(fused_).size() < most_post_ops
                 ? "it needs constant float32 parameters and weights"
                 : "the epilogue is full");
      } else if (may_be_residual(*next)) {
        const ValueId other = other_input(*next, result());
        const std::string other_name = quote(editor_.model().name(other));
        const std::string shapes =
            format(": {} and {}", editor_.fact(other), editor_.fact(result()));
        constexpr size_t longest_readable = 100;
        note(format("{} may have another shape than {}{}", other_name, result_name,
                    shapes.size() <= longest_readable ? shapes : ""));
      }
    }
  }

  Editor& editor_;
  Node fused_;
  const Node* position_;  ///< The last node taken in, whose place in the graph the result takes.
};

}  // namespace

void fuse_epilogues(Editor& editor) {
  for (const Node& node : editor.graph().nodes) {
    if (node.has(Trait::takes_activations) && node.outputs.size() == 1 &&
        editor.is_ranked_float(node.output(0)))
      EpilogueFusion(editor, node).run();
  }
}

}  // namespace onnxrun
