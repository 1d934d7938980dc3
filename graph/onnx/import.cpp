#include "graph/onnx/import.h"

#include "graph/core/text.h"
#include "graph/onnx/importer.h"
#include "graph/onnx/parse.h"
#include "graph/onnx/tensor_proto.h"

namespace onnxrun {
namespace fs = std::filesystem;

ImportedModel import_model_file(const fs::path& path) {
  const InputFile file(path);

  ExternalData external = ExternalData::beside(path);
  ImportedModel imported{borrow_model(file.contents(), quote(path.native()), external),
                         external.stamps()};
  imported.model.path = path;
  imported.files[""] = file.stamp();
  imported.files[""].path = fs::absolute(path);
  return imported;
}

ImportedModel import_model_bytes(const ModelFiles& files, const fs::path& data_folder) {
  ExternalData external(files, data_folder);
  return {borrow_model(SharedBytes(files.model), "the buffer", external), external.stamps()};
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
