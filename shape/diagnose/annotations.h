// What a file declares about its tensors, held against what inference finds.
#pragma once

#include <optional>
#include <vector>

#include "shape/sizes/analysis.h"

namespace onnxrun {

struct Discrepancy {
  enum class Kind {
    type,
    rank,
    placeholder,  ///< 0 or a negative number stands for "unknown".
    stale,        ///< A number stands for a size that varies.
    size,         ///< Another number, or the name of an input's axis that it does not equal.
  };

  Kind kind;
  ValueId value;
  size_t axis = 0;
};

/// The first thing that is wrong with each annotation. Those that repeat one mistake form a group,
/// whose first member is where it arises.
std::vector<std::vector<Discrepancy>> find_discrepancies(const Analysis& analysis);

/// "axis 0 is declared as 1, but varies with batch"
std::string in_words(const Discrepancy& discrepancy, const Analysis& analysis);

/// The annotations that are wrong, or that lack something which is known, as they should be.
std::vector<std::pair<ValueId, Declaration>> better_annotations(const Analysis& analysis);

}  // namespace onnxrun
