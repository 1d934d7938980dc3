// Restates what old opsets, functions and compound operators say in forms of their own, so that the
// other layers need not know those forms.
#pragma once

#include <functional>

#include "graph/ir/ir.h"

namespace onnxrun {

/// The role of the one subgraph that a call has: the body of its function.
inline constexpr std::string_view function_role = "<function>";

/// Gives an origin to a node that does a part of the work of the node with that origin.
using NewOrigin = std::function<int32_t(int32_t)>;

/// Keeps the graphs sorted, and what comes of one node together.
void lower(Model& model, const NewOrigin& new_origin);

}  // namespace onnxrun
