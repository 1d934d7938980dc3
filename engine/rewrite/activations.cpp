#include <cmath>
#include <numbers>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"

namespace onnxrun {
namespace {

/// Follows a chain of elementwise nodes from `x`, each the only reader of the one before.
class Chain {
 public:
  Chain(const Editor& editor, Node& first, ValueId x)
      : editor_(&editor), x_(x), rank_(editor.fact(x).shape.value().size()), nodes_{&first} {}

  const std::vector<Node*>& nodes() const { return nodes_; }

  /// Each of these takes the next node if it matches.
  bool take(std::string_view op) { return accept(next(op)); }

  bool take(std::string_view op, float constant) {
    Node* node = next(op);
    return accept(node != nullptr && has_scalar(*node, tip(), constant) ? node : nullptr);
  }

  bool take_with_x(std::string_view op) {
    Node* node = next(op);
    return accept(node != nullptr && other_input(*node, tip()) == x_ ? node : nullptr);
  }

  /// A Mul by the result of a Mul of x and `constant`.
  bool take_times_scaled_x(float constant) {
    Node* node = next("Mul");
    Node* scaling = node != nullptr ? editor_->producer(other_input(*node, tip()), "Mul") : nullptr;
    if (scaling == nullptr || editor_->sole_reader(scaling->output(0)) != node ||
        !has_scalar(*scaling, x_, constant)) {
      return false;
    }
    nodes_.push_back(scaling);
    return accept(node);
  }

  /// Whether the node combines `id` with a constant that is `constant`, as far as floats go.
  bool has_scalar(const Node& node, ValueId id, float constant) const {
    const bool reads_it =
        node.input(0) == id || (node.input(1) == id && !node.is("Div") && !node.is("Pow"));
    const auto value = editor_->scalar(other_input(node, id), rank_);
    return reads_it && value && std::abs(*value - constant) <= 3e-7F * constant;
  }

 private:
  ValueId tip() const { return nodes_.back()->output(0); }

  Node* next(std::string_view op) const {
    Node* node = editor_->sole_reader(tip());
    return node != nullptr && node->is(op) && editor_->is_ranked_float(node->output(0)) ? node
                                                                                        : nullptr;
  }

  bool accept(Node* node) {
    if (node != nullptr) nodes_.push_back(node);
    return node != nullptr;
  }

  const Editor* editor_;
  ValueId x_;
  size_t rank_;
  std::vector<Node*> nodes_;
};

/// 0.5 * x * (1 + what the chain has so far), with the product in any order.
bool ends_like_gelu(Chain& chain) {
  if (!chain.take("Add", 1)) return false;
  if (chain.take_with_x("Mul")) return chain.take("Mul", 0.5F);
  if (chain.take("Mul", 0.5F)) return chain.take_with_x("Mul");
  return chain.take_times_scaled_x(0.5F);
}

/// With erf(x / sqrt(2)).
bool is_gelu(Chain& chain, const Node& first, ValueId x) {
  constexpr float root_two = std::numbers::sqrt2_v<float>;
  const bool scales = (first.is("Div") && chain.has_scalar(first, x, root_two)) ||
                      (first.is("Mul") && chain.has_scalar(first, x, 1 / root_two));
  return scales && chain.take("Erf") && ends_like_gelu(chain);
}

/// With tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).
bool is_tanh_gelu(Chain& chain, const Node& first, ValueId x) {
  return chain.has_scalar(first, x, 3) && chain.take("Mul", 0.044715F) &&
         chain.take_with_x("Add") &&
         chain.take("Mul", std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>) &&
         chain.take("Tanh") && ends_like_gelu(chain);
}

bool is_hard_swish_gate(const Node& node) {
  const auto* alpha = node.is("HardSigmoid") ? node.attributes.find<float>("alpha") : nullptr;
  return alpha != nullptr && *alpha == 1.0F / 6 && node.attributes.real("beta") == 0.5F;
}

std::string_view match(Chain& chain, const Node& first, ValueId x) {
  if (first.is("Sigmoid")) return chain.take_with_x("Mul") ? "Swish" : "";
  if (is_hard_swish_gate(first)) return chain.take_with_x("Mul") ? "HardSwish" : "";
  if (first.is("Pow")) return is_tanh_gelu(chain, first, x) ? "Gelu" : "";
  return is_gelu(chain, first, x) ? "Gelu" : "";
}

}  // namespace

void recognize_activations(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  for (Node& first : graph.nodes) {
    const ValueId x = first.input(model.constant(first.input(0)) != nullptr ? 1 : 0);
    if (!editor.is_ranked_float(x) || !editor.is_ranked_float(first.output(0))) continue;
    Chain chain(editor, first, x);
    const std::string_view op = match(chain, first, x);
    if (op.empty()) continue;

    Node& last = *chain.nodes().back();
    Node merged = successor_of(last, op, {x});
    if (first.is("Pow")) merged.attributes.set("approximate", std::string("tanh"));
    for (Node* node : chain.nodes()) editor.remove(*node);
    editor.replace(last, std::move(merged));
  }
}

}  // namespace onnxrun
