// Reading ONNX files. No protobuf type leaves this folder.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/files/file.h"
#include "graph/ir/ir.h"

namespace onnxrun {

struct ImportedModel {
  Model model;
  /// Every file that was read, by its location. The model's own has an empty one.
  std::map<std::string, FileStamp> files;
};

ImportedModel import_model_file(const std::filesystem::path& path);

/// The files must outlive the model. External data that is not among them is looked up in
/// `data_folder`, and refused if that is empty.
ImportedModel import_model_bytes(const ModelFiles& files,
                                 const std::filesystem::path& data_folder = {});

/// A serialized TensorProto, or nothing if the bytes are something else.
std::optional<NamedTensors::Entry> import_tensor(std::string_view bytes);

bool looks_like_model(std::string_view bytes);

}  // namespace onnxrun
