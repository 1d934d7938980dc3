#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/file.h"
#include "graph/ir.h"

namespace onnxrun {

/// Where a model came from, so that it can be read again after its weights have been packed.
class ModelSource {
 public:
  explicit ModelSource(std::filesystem::path path) : path_(std::move(path)) {}
  ModelSource(std::span<const std::byte> bytes, const std::filesystem::path& data_folder);

  /// Throws if a file is not what it was at the first call.
  Model load();

 private:
  std::filesystem::path path_;
  std::optional<std::string> bytes_;
  std::filesystem::path data_folder_;
  std::optional<std::vector<FileStamp>> files_;
};

}  // namespace onnxrun
