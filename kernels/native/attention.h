// softmax(scale * Q K + mask) V, for every operator and fusion that attends.
#pragma once

#include <optional>

#include "kernels/core/routine.h"
#include "kernels/simd/attention.h"

namespace onnxrun {

/// Each operand is a batch of matrices, which broadcasts to that of `y`. It may also have as many
/// matrices as `y` in a batch of another shape.
struct Attention {
  enum class Stage { scaled, capped, masked, normalized };
  /// The rows that come out as zeros, where the formula gives NaN.
  enum class Zeroing { none, fully_masked, every_nan };
  /// A bias or a mask.
  struct Term {
    Operand values;
    /// The batch that it broadcasts to, which has as many matrices as `y`.
    Shape batch;
    simd::ScoreTerm::Kind kind = simd::ScoreTerm::Kind::add;
    float fill = 0;
  };
  static constexpr size_t most_terms = 4;

  Operand q;
  Operand k;  ///< Its keys are columns.
  Operand v;
  Operand y;
  /// It is added to the scores.
  std::optional<Operand> mask;
  /// In the place of `mask`, for float32 without `scores`. They are applied in order.
  std::vector<Term> terms;
  double scale = 1;
  /// If positive, tanh keeps the scores within this of 0, before the mask is added.
  double cap = 0;
  Zeroing zeroing = Zeroing::none;

  /// No query sees more keys than this.
  int64_t most_keys = INT64_MAX;
  /// Nor more than this int64, of which each matrix has one.
  std::optional<Operand> lengths;
  /// If set, query i sees no key beyond i plus this int64, of which each matrix has one.
  std::optional<Operand> causal_offsets;

  /// Where to leave the scores as they are at `stage`.
  std::optional<Operand> scores;
  Stage stage = Stage::scaled;
};

void add_attention(Routine& routine, Attention attention, Precision precision);

}  // namespace onnxrun
