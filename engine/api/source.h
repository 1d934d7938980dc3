#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "graph/files/file.h"
#include "graph/ir/ir.h"

namespace onnxrun {

/// Where a model came from, so that it can be read again after its weights have been packed.
class ModelSource {
 public:
  explicit ModelSource(std::filesystem::path path) : path_(std::move(path)) {}
  ModelSource(ModelFiles files, const std::filesystem::path& data_folder);

  /// Has each `load` put copies of these in the place of the model's own.
  void replace_weights(const NamedTensors& weights);

  /// These throw if a file is not what it was at the first `load`.
  Model load();
  ModelFiles files() const;

 private:
  void require_unchanged() const;
  void put_weights_into(Model& model) const;

  std::filesystem::path path_;
  std::optional<ModelFiles> in_memory_;
  std::filesystem::path data_folder_;
  std::map<std::string, FileStamp> on_disk_;
  NamedTensors weights_;
};

}  // namespace onnxrun
