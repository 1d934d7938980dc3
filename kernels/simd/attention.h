// The inner loops of attention. None starts a thread.
#pragma once

#include <span>

#include "kernels/simd/product.h"

namespace onnxrun::simd {

/// No target has more lanes.
inline constexpr int64_t most_lanes = 16;

/// A bias or a mask, with an element for each score.
struct ScoreTerm {
  enum class Kind {
    add,            ///< Its elements are floats.
    fill_if_false,  ///< Its elements are bools, which say where `fill` replaces the score.
    fill_if_true,
  };

  Kind kind = Kind::add;
  float fill = 0;
  const std::byte* data = nullptr;
  int64_t row_bytes = 0;
};

/// The scores of a few queries.
struct Scores {
  /// Its rows are padded to whole vectors.
  float* data;
  int64_t stride;
  int64_t rows;
  /// How many keys each query sees. Later ones never see fewer.
  const int64_t* visible;
  /// For each query, `most_lanes` floats in which `score` keeps the largest scores so far.
  float* tops;
  float scale = 1;
  std::span<const ScoreTerm> terms;

  int64_t keys() const { return visible[rows - 1]; }
};

/// Fills `keys.length` columns from `first` on, up to a panel's width: it multiplies the queries by
/// the keys, scales that, applies the terms in order, and sets what is not visible to -infinity.
/// The keys are columns, padded to whole vectors. With no queries, `scores` has the products.
/// Column 0 must come first.
void score(const Scores& scores, int64_t first, const Strip& queries, const Strip& keys);

/// Turns finished scores into weights, which are their softmax times their row's total.
void exponentiate(const Scores& scores, float* totals);

/// A head whose queries and values would fill only a small part of a vector.
struct NarrowHead {
  /// Their rows are the queries.
  Strip queries;
  /// Their columns are the keys. Zeros pad them to whole vectors, and to `narrow_rows` rows.
  Strip keys;
  Strip values;
  float* y;
  int64_t y_stride;
};

/// 0 unless a head is narrow whose queries and values are at most that wide.
int64_t narrow_rows(int64_t width);
/// All of the attention in one pass, with vectors along the keys. It stores no scores, and so
/// cannot subtract the largest. Where they are too far from 0 for that, it returns false and spoils
/// `y`.
bool attend_narrowly(const Scores& scores, const NarrowHead& head);

/// Divides each row by its total.
void divide_rows(float* y, int64_t stride, int64_t rows, int64_t width, const float* totals);

}  // namespace onnxrun::simd
