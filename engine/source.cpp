#include "engine/source.h"

#include "graph/onnx/import.h"

namespace onnxrun {

ModelSource::ModelSource(ModelFiles files, const std::filesystem::path& data_folder)
    : in_memory_(std::move(files)),
      data_folder_(data_folder.empty() ? data_folder : std::filesystem::absolute(data_folder)) {}

Model ModelSource::load() {
  require_unchanged();
  ImportedModel imported =
      in_memory_ ? import_model_bytes(*in_memory_, data_folder_) : import_model_file(path_);
  require_unchanged();
  on_disk_ = std::move(imported.files);
  if (!in_memory_) path_ = std::filesystem::absolute(path_);  // The working directory may change.
  return std::move(imported.model);
}

ModelFiles ModelSource::files() const {
  require_unchanged();
  ModelFiles files = in_memory_.value_or(ModelFiles{});
  for (const auto& [location, stamp] : on_disk_)
    (location.empty() ? files.model : files.external_data[location]) =
        InputFile(stamp.path).read_all();
  require_unchanged();
  return files;
}

void ModelSource::require_unchanged() const {
  for (const auto& [location, stamp] : on_disk_) {
    // Opening a pipe for a second time would wait for ever.
    std::error_code missing;
    if (std::filesystem::is_regular_file(stamp.path, missing) &&
        InputFile(stamp.path).stamp() == stamp)
      continue;
    throw file_error(stamp.path,
                     "has changed or gone since the session was created, and has to be read again");
  }
}

}  // namespace onnxrun
