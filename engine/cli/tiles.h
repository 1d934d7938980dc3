// `onnxrun --tile`
#pragma once

#include "engine/cli/commands.h"
#include "engine/cli/mapped_arrays.h"

namespace onnxrun::cli {

/// If `arguments` has an output, the results may lie in drafts of `files`.
Outputs run_tiles(const Session& session, const Feeds& feeds, const Arguments& arguments,
                  MappedArrays& files);

}  // namespace onnxrun::cli
