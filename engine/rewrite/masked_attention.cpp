// Attention whose scores pass through several biases, masks by Where, or Reshapes. The sizes in
// such graphs can seldom be proved. So the nodes between the two products stay, though nothing
// needs their data any more: their rules check each run's sizes, and tell the fused node what they
// are.
#include <algorithm>
#include <cmath>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"
#include "kernels/native/attention.h"

namespace onnxrun {
namespace {

/// The way from the product of queries and keys to some later form of the scores.
struct ScorePath {
  struct Term {
    ValueId values;
    ValueId scores;
    float fill = 0;
    int64_t fills_where = 0;
  };

  ValueId queries;
  ValueId keys;
  float scale = 1;
  std::vector<Term> terms;
  /// It has something that onnxrun.Attention cannot take.
  bool is_intricate = false;
};

class ScoreTracer {
 public:
  explicit ScoreTracer(Editor& editor) : editor_(editor) {}

  void try_fusion(const Node& root) const {
    if (!root.is("MatMul") || !is_matrix(root.input(0)) || !is_matrix(root.input(1))) return;
    const Node* reshape = inner(root.input(0), "Reshape");
    const ValueId weights = reshape != nullptr ? reshape->input(0) : root.input(0);
    const Node* guarded = guarded_softmax(weights);
    const Node* softmax = guarded != nullptr ? guarded : inner(weights, "Softmax");
    if (softmax == nullptr || !is_matrix(softmax->input(0))) return;
    const int64_t axis = softmax->attributes.integer("axis");
    if (axis != -1 && std::cmp_not_equal(axis + 1, rank(softmax->input(0)))) return;
    constexpr int longest_path = 12;
    const std::optional<ScorePath> path = trace(softmax->input(0), longest_path);
    if (!path || (!path->is_intricate && reshape == nullptr && !is_measured(weights))) return;

    const auto shape_of = [&](ValueId id) { return editor_.insert_before(root, "Shape", {id}); };
    Node fused = successor_of(root, "onnxrun.MaskedAttention",
                              {path->queries, path->keys, root.input(1), shape_of(root.input(0)),
                               shape_of(softmax->input(0))});
    std::vector<float> fills;
    Shape fills_where;
    for (const ScorePath::Term& term : path->terms) {
      fused.inputs.insert(fused.inputs.end(), {term.values, shape_of(term.scores)});
      fills.push_back(term.fill);
      fills_where.push_back(term.fills_where);
    }
    fused.name = softmax->name;
    fused.attributes.set("fills", fills);
    fused.attributes.set("fills_where", fills_where);
    fused.attributes.set("scale", path->scale);
    fused.attributes.set("zeroes_nan", int64_t{guarded != nullptr ? 1 : 0});
    editor_.replace(root, std::move(fused));
  }

 private:
  size_t rank(ValueId id) const { return editor_.fact(id).shape.value().size(); }
  bool is_matrix(ValueId id) const { return editor_.is_ranked_float(id) && rank(id) >= 2; }

  static bool measures(const Node* reader) {
    return reader != nullptr && reader->has(Trait::reads_shape_only);
  }
  bool is_measured(ValueId id) const { return std::ranges::any_of(editor_.readers(id), measures); }

  /// The maker of a float32 value whose data has no more than so many uses.
  const Node* inner(ValueId id, std::string_view op = {}, ptrdiff_t uses = 1) const {
    if (!editor_.is_ranked_float(id) ||
        std::ranges::count_if(editor_.readers(id), std::not_fn(measures)) > uses)
      return nullptr;
    return op.empty() ? editor_.producer(id) : editor_.producer(id, op);
  }

  /// The Softmax of Where(IsNaN(p), 0, p), with which PyTorch zeroes a row that is all masked.
  const Node* guarded_softmax(ValueId id) const {
    const Node* where = inner(id, "Where");
    const Node* test = where != nullptr ? editor_.producer(where->input(0), "IsNaN") : nullptr;
    if (test == nullptr || test->input(0) != where->input(2) ||
        editor_.sole_reader(test->output(0)) != where || editor_.scalar(where->input(1), 2) != 0.0F)
      return nullptr;
    return inner(where->input(2), "Softmax", 2);
  }

  /// Moves the constant factors of a value into `scale`, and returns what they multiply.
  ValueId unscaled(ValueId id, float& scale) const {
    const Node* node = inner(id);
    if (node == nullptr || !(node->is("Mul") || node->is("Div"))) return id;
    const size_t constant = node->is("Mul") && editor_.scalar(node->input(0), rank(id)) ? 0 : 1;
    const float value = editor_.scalar(node->input(constant), rank(id)).value_or(0);
    const float joined = node->is("Mul") ? scale * value : scale / value;
    const ValueId rest = node->input(1 - constant);
    // A scale far from 1 may be there to keep the product in range.
    const bool is_moderate = std::abs(joined) > 1e-4F && std::abs(joined) < 1e4F;
    if (!is_moderate || !editor_.is_ranked_float(rest) || rank(rest) != rank(id)) return id;
    scale = joined;
    return unscaled(rest, scale);
  }

  std::optional<ScorePath> trace_product(ValueId id) const {
    float scale = 1;
    const Node* product = inner(unscaled(id, scale), "MatMul");
    if (product == nullptr || !is_matrix(product->input(0)) || !is_matrix(product->input(1)))
      return std::nullopt;
    const ValueId queries = unscaled(product->input(0), scale);
    const ValueId keys = unscaled(product->input(1), scale);
    return ScorePath{queries, keys, scale, {}, is_measured(product->output(0))};
  }

  std::optional<ScorePath> trace_term(ScorePath::Term term, int steps) const {
    std::optional<ScorePath> path = trace(term.scores, steps);
    if (!path || path->terms.size() == Attention::most_terms) return std::nullopt;
    path->is_intricate |= !path->terms.empty() || !editor_.is_ranked_float(term.values);
    path->terms.push_back(term);
    return path;
  }

  /// Goes back from `id` over at most `steps` nodes.
  std::optional<ScorePath> trace(ValueId id, int steps) const {
    const Node* node = steps > 0 ? inner(id) : nullptr;
    if (node == nullptr) return std::nullopt;
    std::optional<ScorePath> path = trace_product(id);
    if (node->is("Reshape")) path = trace(node->input(0), steps - 1);
    for (size_t side = 0; side < 2 && !path; ++side) {
      if (node->is("Add") && editor_.is_ranked_float(node->input(1 - side)))
        path = trace_term({node->input(1 - side), node->input(side)}, steps - 1);
      if (!node->is("Where")) continue;
      const ValueId scores = node->input(2 - side);
      const auto fill = editor_.is_ranked_float(scores)
                            ? editor_.scalar(node->input(1 + side), rank(scores))
                            : std::nullopt;
      if (fill) path = trace_term({node->input(0), scores, *fill, side == 0 ? 1 : 0}, steps - 1);
    }
    if (path) path->is_intricate |= node->is("Reshape") || is_measured(id);
    return path;
  }

  Editor& editor_;
};

}  // namespace

void fuse_masked_attention(Editor& editor) {
  const ScoreTracer tracer(editor);
  for (const Node& node : editor.graph().nodes) tracer.try_fusion(node);
}

}  // namespace onnxrun
