#pragma once

#include <onnxrun/onnxrun.h>

#include <filesystem>
#include <string>

namespace onnxrun::cli {

/// Reads "-" as standard output. If the path leads there, all that is printed goes to stderr.
void claim_standard_output(std::string& path, bool is_binary);

/// Refuses early, before the model runs, what `write_outputs` could only refuse afterwards.
void require_writable(const std::filesystem::path& path, size_t output_count);

/// Writes a .npy, a .npz, or a folder with a .npy for each output: whole or not at all. A pipe or a
/// device gets a .npy if there is one output, and else a .npz.
void write_outputs(const std::filesystem::path& path, const Outputs& outputs);

/// A file whose draft lies on the disk that `write_outputs` will write to.
std::filesystem::path draft_place(const std::filesystem::path& path);

}  // namespace onnxrun::cli
