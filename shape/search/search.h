// Looks for the edits that free a model of its defects, and keep closest to its author's intent.
#pragma once

#include <memory>
#include <vector>

#include "shape/search/trial.h"

namespace onnxrun {

struct Solutions {
  /// All that are equally good, no two with the same changes. There is at least one.
  std::vector<std::shared_ptr<const Trial>> best;
  /// False if the effort ran out, so that there may be others.
  bool is_complete = true;
};

/// How much work a search may take. A small model gets less.
enum class Effort : int64_t { hint = 40'000'000, diagnosis = 400'000'000, repair = 20'000'000'000 };

/// `known` has the traced sizes of axes that were declared fixed until now.
Solutions search_edits(const Model& model, Effort effort, const Trace& known = {});

}  // namespace onnxrun
