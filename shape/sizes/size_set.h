// The sizes that one symbol may have.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "shape/facts/node_view.h"

namespace onnxrun {

/// Whether it only limits sizes from below or from above, which bisection can solve.
bool is_limit(const Requirement& requirement);

/// Sizes built from sums, floor divisions, minima and maxima repeat with a period once they are
/// past their constants. So trying each size up to there finds the whole pattern.
class SizeSet {
 public:
  /// The requirements are about `symbol` alone.
  SizeSet(Dim symbol, std::span<const Requirement> requirements);

  bool contains(int64_t size) const;
  bool is_empty() const { return is_complete_ && smallest_.empty(); }
  /// Its one size, not counting a 1 that only broadcasting lets through.
  std::optional<int64_t> only_size() const;
  /// Its first few sizes.
  const std::vector<int64_t>& smallest() const { return smallest_; }
  Bounds bounds() const { return bounds_; }

  /// "must be a multiple of 8". Empty if nothing is ruled out, and absent if there is no pattern.
  std::optional<std::string> in_words() const;

 private:
  /// Returns false if the requirement is more than a limit.
  bool narrow(const Requirement& requirement);
  void survey();
  /// The last size that works, in steps of `step` from one that does.
  int64_t last_from(int64_t size, int64_t step) const;
  void find_pattern(std::span<const int64_t> sizes, int64_t period);
  std::string limits_in_words() const;

  Dim symbol_;
  Bounds bounds_;
  std::vector<Requirement> tests_;
  /// Whether the survey went past every constant.
  bool is_complete_ = true;
  std::vector<int64_t> smallest_;
  bool is_few_ = false;  ///< `smallest_` has them all.

  /// The sizes from `first_` on that leave one of `remainders_`. A period of 0 means no pattern.
  int64_t first_ = 0;
  int64_t period_ = 0;
  std::vector<int64_t> remainders_;
};

}  // namespace onnxrun
