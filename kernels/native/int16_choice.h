// Where products in int16 are allowed, and where they repay the conversion of their left operand.
// Costs are in multiply-adds of whole vectors of floats.
#pragma once

#include "kernels/core/contexts.h"

namespace onnxrun {

/// Whether the user has asked for them, and the second input can be converted at load.
bool allows_int16(const PrepareContext& node);

/// Of one run of so many elements, for one vector of results.
double int16_product_cost(int64_t length);
/// Of converting such a run while it is in the cache.
double int16_conversion_cost(int64_t length);

/// For runs that are each converted, and then multiplied by so many `columns`.
bool int16_pays(int64_t length, int64_t columns);

/// For one head of an attention, whose queries and keys are both converted in each run.
bool int16_scores_pay(int64_t depth, int64_t queries, int64_t keys);

}  // namespace onnxrun
