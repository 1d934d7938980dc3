#pragma once

#include <onnxrun/model.h>

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "graph/file.h"

namespace onnxrun {

/// The files beside a model that hold its weights.
class ExternalData {
 public:
  /// Has no folder, and so refuses every location.
  ExternalData() = default;
  /// Locations are relative to `folder` or else `other_root`, and must really lie under either.
  ExternalData(std::filesystem::path folder, std::filesystem::path other_root);

  /// `files` must outlive it, and the weights that it has lent.
  ExternalData(const ModelFiles& files, const std::filesystem::path& folder)
      : in_memory_(&files.external_data), folder_(folder), other_root_(folder) {}

  static ExternalData beside(const std::filesystem::path& model);

  /// The file at `location`. Errors lack their subject, which is a tensor.
  const InputFile& open(const std::string& location);

  /// Of the files that were opened, by location.
  const std::map<std::string, FileStamp>& stamps() const { return stamps_; }

 private:
  const std::map<std::string, std::string>* in_memory_ = nullptr;
  std::filesystem::path folder_;
  std::filesystem::path other_root_;
  std::map<std::string, FileStamp> stamps_;
  // Some models have a file per tensor, so only the latest stays open.
  std::unique_ptr<InputFile> current_;
};

}  // namespace onnxrun
