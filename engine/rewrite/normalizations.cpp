#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Matches x / sqrt(mean(x^2) + epsilon) * scale + shift, outwards from its Sqrt. If x is another
/// tensor less its mean, that is a LayerNormalization.
class NormalizationMatch {
 public:
  NormalizationMatch(Editor& editor, Node& root)
      : editor_(editor), rank_(editor.fact(root.output(0)).shape.value().size()), nodes_{&root} {}

  void fuse() {
    if (!match_variance(nodes_[0]->input(0)) || !match_division(nodes_[0]->output(0))) return;
    const bool centres = match_centring();
    std::vector<ValueId> inputs = {x_, take_parameter("Mul")};
    if (centres && inputs[1] != no_value) inputs.push_back(take_parameter("Add"));
    if (inputs[1] == no_value)
      inputs[1] = editor_.model().add_value("scale", Tensor::of<float>({}, {1}));
    Node fused = successor_of(*last_, centres ? "LayerNormalization" : "RMSNormalization", inputs);
    fused.attributes.set("epsilon", epsilon_);
    for (Node* node : nodes_) editor_.remove(*node);
    editor_.replace(*last_, std::move(fused));
  }

 private:
  Node* take(Node* node) { return node != nullptr ? nodes_.emplace_back(node) : nullptr; }

  bool is_mean_of_rows(const Node* node) const {
    if (node == nullptr || !editor_.is_ranked_float(node->input(0)) ||
        !editor_.is_ranked_float(node->output(0)))
      return false;
    const Dims& shape = *editor_.fact(node->input(0)).shape;
    const bool has_fixed_axes =
        node->input(1) == no_value || editor_.model().constant(node->input(1)) != nullptr;
    if (rank_ == 0 || shape.size() != rank_ || !has_fixed_axes ||
        !node->attributes.flag("keepdims") || !provably_at_least(shape.back(), 1))
      return false;
    std::vector<bool> last(rank_);
    last.back() = true;
    return reduced_axes(NodeView(*node, editor_.facts().inputs_of(*node))) == last;
  }

  bool match_variance(ValueId id) {
    const Node* sum = take(editor_.private_producer(id, "Add"));
    if (sum == nullptr) return false;
    const size_t constant = editor_.scalar(sum->input(0), rank_) ? 0 : 1;
    const auto epsilon = editor_.scalar(sum->input(constant), rank_);
    const Node* mean = take(editor_.private_producer(sum->input(1 - constant), "ReduceMean"));
    if (!epsilon || !is_mean_of_rows(mean)) return false;
    epsilon_ = *epsilon;
    const Node* power = take(editor_.private_producer(mean->input(0), "Pow"));
    const Node* square =
        power != nullptr ? power : take(editor_.private_producer(mean->input(0), "Mul"));
    if (square == nullptr) return false;
    x_ = square->input(0);
    return power != nullptr ? editor_.scalar(power->input(1), 0) == 2 : square->input(1) == x_;
  }

  bool match_division(ValueId root) {
    last_ = take(editor_.sole_reader(root));
    if (last_ == nullptr) return false;
    const bool divides = last_->is("Div") && last_->input(1) == root;
    if (divides && last_->input(0) == x_) return true;
    if (!last_->is("Reciprocal") && !(divides && editor_.scalar(last_->input(0), rank_) == 1))
      return false;
    const ValueId inverse = last_->output(0);
    last_ = take(editor_.sole_reader(inverse));
    return last_ != nullptr && last_->is("Mul") && other_input(*last_, inverse) == x_;
  }

  bool match_centring() {
    Node* difference = editor_.producer(x_, "Sub");
    Node* mean = difference != nullptr
                     ? editor_.private_producer(difference->input(1), "ReduceMean")
                     : nullptr;
    const auto is_matched = [&](Node* reader) { return std::ranges::count(nodes_, reader) > 0; };
    if (!is_mean_of_rows(mean) || mean->input(0) != difference->input(0) ||
        !std::ranges::all_of(editor_.readers(x_), is_matched))
      return false;
    nodes_.insert(nodes_.end(), {difference, mean});
    x_ = mean->input(0);
    return true;
  }

  /// The constant that the next node applies to each row, if it is an `op`.
  ValueId take_parameter(std::string_view op) {
    Node* next = editor_.sole_reader(last_->output(0));
    if (next == nullptr || !next->is(op)) return no_value;
    const ValueId id = other_input(*next, last_->output(0));
    const Tensor* row = editor_.weights(id);
    if (row == nullptr || to_dims(row->shape()) != Dims{editor_.fact(x_).shape->back()})
      return no_value;
    last_ = take(next);
    return id;
  }

  Editor& editor_;
  size_t rank_;
  std::vector<Node*> nodes_;
  Node* last_ = nullptr;
  ValueId x_ = no_value;
  float epsilon_ = 0;
};

}  // namespace

void recognize_normalizations(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  for (Node& node : graph.nodes) {
    if (node.is("Sqrt") && editor.is_ranked_float(node.output(0)))
      NormalizationMatch(editor, node).fuse();
  }
}

}  // namespace onnxrun
