// Reading ONNX files. No protobuf type leaves this folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/file.h"
#include "graph/ir.h"

namespace onnxrun {

struct ImportedModel {
  Model model;
  /// Every file that was read: the model's own, and those of its external data.
  std::vector<FileStamp> files;
};

ImportedModel import_model_file(const std::filesystem::path& path);

/// The bytes must outlive the model. External data is looked up in `data_folder`, and refused if
/// that is empty.
ImportedModel import_model_bytes(std::string_view bytes,
                                 const std::filesystem::path& data_folder = {});

/// A serialized TensorProto, or nothing if the bytes are something else.
std::optional<NamedTensors::Entry> import_tensor(std::string_view bytes);

bool looks_like_model(std::string_view bytes);

}  // namespace onnxrun
