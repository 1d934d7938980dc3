#include "kernels/ops/masked_attention.h"

#include <algorithm>
#include <cmath>

#include "graph/core/memory.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/softmax.h"
#include "kernels/native/attention.h"
#include "kernels/native/matrices.h"

namespace onnxrun {
namespace {

using TermKind = simd::ScoreTerm::Kind;

/// Of shapes that rules have found to be compatible.
Shape broadcast_sizes(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(),
                 [](int64_t x, int64_t y) { return x == 1 ? y : x; });
  return a;
}

Shape batch_of(const Shape& matrices) { return {matrices.begin(), matrices.end() - 2}; }

Shape matrices_of(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

class MaskedAttention {
 public:
  explicit MaskedAttention(const BindContext& node)
      : of_{.q = node.in(0),
            .k = node.in(1),
            .v = node.in(2),
            .y = node.out(),
            .scale = node.attributes().real("scale"),
            .zeroing = node.attributes().flag("zeroes_nan") ? Attention::Zeroing::every_nan
                                                            : Attention::Zeroing::none},
        product_(matrices_of(broadcast_sizes(batch_of(of_.q.shape), batch_of(of_.k.shape)),
                             *(of_.q.shape.end() - 2), of_.k.shape.back())),
        softmax_(known(node.integers(4))),
        weights_(known(node.integers(3))) {
    constexpr size_t first_term = 5;
    const auto& fills = node.attributes().required<std::vector<float>>("fills");
    const auto& fills_where = node.attributes().required<Shape>("fills_where");
    for (size_t i = 0; i < fills.size(); ++i) {
      const Operand& values = node.in(first_term + (2 * i));
      const TermKind fill = fills_where[i] != 0 ? TermKind::fill_if_true : TermKind::fill_if_false;
      of_.terms.push_back(
          {values, {}, values.type == DType::boolean ? fill : TermKind::add, fills[i]});
      before_terms_.push_back(known(node.integers(first_term + (2 * i) + 1)));
    }
  }

  void bind(Routine& routine, Precision precision) && {
    if (element_count(weights_) == 0) return routine.copy(routine.scalar(of_.y.type, 0), of_.y);
    if (!keeps_matrices()) return bind_step_by_step(routine);
    const auto batched = [&](const Operand& x) {
      return x.broadcast_to(matrices_of(batch_of(product_), *(x.shape.end() - 2), x.shape.back()));
    };
    of_.q = batched(of_.q);
    of_.k = batched(of_.k);
    for (size_t i = 0; i < of_.terms.size(); ++i) of_.terms[i].batch = batch_of(after_term(i));
    add_attention(routine, std::move(of_), precision);
  }

 private:
  Shape after_term(size_t i) const {
    return broadcast_sizes(before_terms_[i], of_.terms[i].values.shape);
  }

  /// Whether each matrix of the product stays one matrix, in its place, up to the result.
  bool keeps_matrices() const {
    std::vector<Shape> stages = {
        softmax_, weights_,
        matrices_of(batch_of(of_.y.shape), *(weights_.end() - 2), weights_.back())};
    for (size_t i = 0; i < of_.terms.size(); ++i) stages.push_back(after_term(i));
    return of_.q.size() > 0 && std::ranges::all_of(stages, [&](const Shape& shape) {
             return shape.size() >= 2 && element_count(shape) == element_count(product_) &&
                    std::equal(shape.end() - 2, shape.end(), product_.end() - 2);
           });
  }

  static void add_fill(Routine& routine, const Attention::Term& term, const Operand& x,
                       const Operand& y) {
    add_map(routine, "loop", {{term.values, DType::boolean}, {x, x.type}}, {y, y.type},
            [when = term.kind == TermKind::fill_if_true, fill = term.fill](
                const void* const* inputs, void* output, int64_t count) {
              const auto* flags = static_cast<const bool*>(inputs[0]);
              std::transform(flags, flags + count, static_cast<const float*>(inputs[1]),
                             static_cast<float*>(output),
                             [&](bool flag, float score) { return flag == when ? fill : score; });
            });
  }

  void bind_step_by_step(Routine& routine) const {
    Operand scores = routine.temporary(DType::float32, product_);
    add_matmul(routine, of_.q, of_.k, scores);
    add_scaling(routine, scores, of_.scale, scores);
    for (size_t i = 0; i < of_.terms.size(); ++i) {
      const Attention::Term& term = of_.terms[i];
      const Operand before = scores.reshaped(before_terms_[i]);
      scores =
          after_term(i) == before.shape ? before : routine.temporary(DType::float32, after_term(i));
      term.kind == TermKind::add ? add_binary(routine, Binary::add, before, term.values, scores)
                                 : add_fill(routine, term, before, scores);
    }
    scores = scores.reshaped(softmax_);
    add_softmax(routine, scores, scores.rank() - 1, scores.rank(), scores);
    if (of_.zeroing == Attention::Zeroing::every_nan) {
      routine.add("loop", [scores](const Call& call) {
        auto* weights = call.at<float>(scores.place);
        std::replace_if(weights, weights + scores.size(), [](float x) { return std::isnan(x); }, 0);
      });
    }
    add_matmul(routine, scores.reshaped(weights_), of_.v, of_.y);
  }

  Attention of_;
  // The shapes of the scores.
  Shape product_;
  std::vector<Shape> before_terms_;
  Shape softmax_;
  Shape weights_;
};

}  // namespace

void bind_masked_attention(const BindContext& node, Routine& routine) {
  MaskedAttention(node).bind(routine, node.precision());
}

}  // namespace onnxrun
