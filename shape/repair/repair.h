#pragma once

#include <onnxrun/shapes.h>

#include <functional>

#include "graph/ir/ir.h"

namespace onnxrun {

/// Whether two models give the same results at each of these sizes. It takes the engine to tell.
using Comparer = std::function<bool(Model, Model, const std::vector<Sizes>&)>;

/// The public `repair`.
Repairs repair_file(const std::filesystem::path& path, const std::filesystem::path& output,
                    const RepairOptions& options, const Comparer& agree);

}  // namespace onnxrun
