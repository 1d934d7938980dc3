#pragma once

#include "graph/ir/ir.h"

namespace onnxrun {

/// Puts the nodes of `graph` in an order that can run, keeping the file's order where it can.
/// Throws if they form a cycle.
void sort_nodes(Graph& graph, const Model& model);

}  // namespace onnxrun
