#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/file.h"

namespace onnxrun {

/// The files beside a model that hold its weights.
class ExternalData {
 public:
  /// Has no folder, and so refuses every location.
  ExternalData() = default;
  /// Locations are relative to `folder` or else `other_root`, and must really lie under either.
  ExternalData(std::filesystem::path folder, std::filesystem::path other_root);

  static ExternalData beside(const std::filesystem::path& model);

  /// The file at `location`. Errors lack their subject, which is a tensor.
  const InputFile& open(const std::string& location);

  std::vector<FileStamp> stamps() const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path other_root_;
  std::map<std::string, FileStamp> stamps_;
  // Some models have a file per tensor, so only the latest stays open.
  std::unique_ptr<InputFile> current_;
};

}  // namespace onnxrun
