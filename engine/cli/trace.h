#pragma once

#include <onnxrun/session.h>

#include <filesystem>
#include <span>

namespace onnxrun::cli {

/// Writes the runs one after another, in the JSON trace format that Perfetto and Chrome open.
void write_trace(const std::filesystem::path& path, std::span<const Profile> runs);

}  // namespace onnxrun::cli
