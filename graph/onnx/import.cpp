#include "graph/onnx/import.h"

#include "graph/onnx/importer.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/text.h"

namespace onnxrun {
namespace fs = std::filesystem;

ImportedModel import_model_file(const fs::path& path) {
  const InputFile file(path);
  onnx::ModelProto proto = parse_model(file.read_all(), quote(path.native()));
  ExternalData external = ExternalData::beside(path);
  ImportedModel imported{take_model(proto, external), external.stamps()};
  imported.model.path = path;
  imported.files.push_back(file.stamp());
  imported.files.back().path = fs::absolute(path);
  return imported;
}

ImportedModel import_model_bytes(std::string_view bytes, const fs::path& data_folder) {
  onnx::ModelProto proto = parse_model(bytes, "the buffer");
  ExternalData external(data_folder, data_folder);
  return {take_model(proto, external), external.stamps()};
}

std::optional<NamedTensors::Entry> import_tensor(std::string_view bytes) {
  onnx::TensorProto proto;
  if (!parse_message(proto, bytes) || !proto.has_data_type()) return std::nullopt;
  ExternalData none;
  return NamedTensors::Entry(proto.name(), take_tensor(proto, none));
}

bool looks_like_model(std::string_view bytes) {
  onnx::ModelProto proto;
  return parse_message(proto, bytes) && proto.has_graph();
}

}  // namespace onnxrun
