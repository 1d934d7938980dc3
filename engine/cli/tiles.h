// `onnxrun --tile`
#pragma once

#include "engine/cli/commands.h"
#include "engine/cli/mapped_arrays.h"

namespace onnxrun::cli {

/// Also writes the results, if `arguments` has an output. They may lie in `files`.
Outputs run_tiles(const Session& session, const Feeds& feeds, const Arguments& arguments,
                  MappedArrays& files);

}  // namespace onnxrun::cli
