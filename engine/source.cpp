#include "engine/source.h"

#include "graph/onnx/import.h"

namespace onnxrun {

ModelSource::ModelSource(std::span<const std::byte> bytes, const std::filesystem::path& data_folder)
    : bytes_(std::in_place, reinterpret_cast<const char*>(bytes.data()), bytes.size()),
      data_folder_(data_folder.empty() ? data_folder : std::filesystem::absolute(data_folder)) {}

Model ModelSource::load() {
  const auto require_unchanged = [&] {
    for (const FileStamp& stamp : files_.value_or(std::vector<FileStamp>{})) {
      std::error_code missing;
      if (std::filesystem::exists(stamp.path, missing) && InputFile(stamp.path).stamp() == stamp)
        continue;
      throw file_error(
          stamp.path,
          "has changed or gone since the session was created, and this run needs to read it again");
    }
  };
  require_unchanged();
  ImportedModel imported =
      bytes_ ? import_model_bytes(*bytes_, data_folder_) : import_model_file(path_);
  require_unchanged();
  files_ = std::move(imported.files);
  if (!bytes_) path_ = std::filesystem::absolute(path_);  // The working directory may change.
  return std::move(imported.model);
}

}  // namespace onnxrun
