#pragma once

#include <onnxrun/model.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/files/file.h"

namespace onnxrun {

/// The files beside a model that hold its weights.
class ExternalData {
 public:
  /// Has no folder, and so refuses every location.
  ExternalData() = default;

  /// `files` must outlive it, and the weights that it has lent. `folder` may be empty.
  ExternalData(const ModelFiles& files, const std::filesystem::path& folder);

  static ExternalData beside(const std::filesystem::path& model);

  /// The file at `location`. Errors lack their subject, which is a tensor.
  const InputFile& open(const std::string& location);

  /// Of the files that were opened, by location.
  const std::map<std::string, FileStamp>& stamps() const { return stamps_; }

 private:
  void add_folder(const std::filesystem::path& folder);
  bool is_within_reach(const std::filesystem::path& path) const;

  const std::map<std::string, std::string>* in_memory_ = nullptr;
  /// Where locations are looked up, in order.
  std::vector<std::filesystem::path> folders_;
  /// The real folders that data may lie under.
  std::vector<std::filesystem::path> roots_;
  /// Stores that other models share. Data may lie there if a link under the roots leads to it.
  std::vector<std::filesystem::path> stores_;
  std::map<std::string, FileStamp> stamps_;
  // Some models have a file per tensor, so only the latest stays open.
  std::unique_ptr<InputFile> current_;
};

}  // namespace onnxrun
