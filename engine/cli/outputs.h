#pragma once

#include <onnxrun/onnxrun.h>

#include <filesystem>

namespace onnxrun::cli {

/// Refuses early, before the model runs, what `write_outputs` could only refuse afterwards.
void require_writable(const std::filesystem::path& path, size_t output_count);

/// Writes a .npy, a .npz, or a folder with a .npy for each output: whole or not at all.
void write_outputs(const std::filesystem::path& path, const Outputs& outputs);

}  // namespace onnxrun::cli
