#pragma once

#include <onnxrun/shapes.h>

#include "shape/repair/evidence.h"

namespace onnxrun {

/// The public `repair`.
Repairs repair_file(const std::filesystem::path& path, const std::filesystem::path& output,
                    const RepairOptions& options, const Loader& load);

}  // namespace onnxrun
