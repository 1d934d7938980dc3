// From the files on the command line to tensors with the model's names and types.
#pragma once

#include <onnxrun/onnxrun.h>

#include <string>
#include <vector>

#include "engine/cli/commands.h"
#include "engine/cli/mapped_arrays.h"

namespace onnxrun::cli {

Options session_options(const Arguments& arguments);
Session open_session(const Arguments& arguments);

/// Reads `[NAME=]FILE` arguments. Arrays that name none of `targets` go to the rest in order.
/// `noun` is what a target is called, such as "input".
NamedTensors read_arrays(const std::vector<std::string>& specs,
                         const std::vector<TensorInfo>& targets, std::string_view noun,
                         MappedArrays* files = nullptr);

/// The --input files, converted where nothing of substance is lost, and checked against --dim.
Feeds read_feeds(const Arguments& arguments, const Session& session, MappedArrays* files = nullptr);

/// Adds seeded random feeds for the inputs that have none, with sizes from --dim or else the
/// smallest that the model accepts.
void add_random_feeds(Feeds& feeds, const Arguments& arguments, const Session& session);

}  // namespace onnxrun::cli
