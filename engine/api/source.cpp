#include "engine/api/source.h"

#include <algorithm>

#include "graph/core/memory.h"
#include "graph/core/text.h"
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
  put_weights_into(imported.model);
  return std::move(imported.model);
}

void ModelSource::replace_weights(const NamedTensors& weights) {
  for (const auto& [name, tensor] : weights) {
    if (tensor.type() == DType::undefined || (tensor.data() == nullptr && tensor.size() > 0))
      throw Error(ErrorKind::argument, format("weight {} was given no data", quote(name)), {},
                  {name});
    weights_.set(name, clone(tensor));
  }
}

void ModelSource::put_weights_into(Model& model) const {
  for (const auto& [name, tensor] : weights_) {
    const auto weight = std::ranges::find_if(model.values, [&](const Value& value) {
      return value.name == name && value.constant && !value.is_nested && !value.is_hidden;
    });
    const auto refusal = [&](const std::string& message) {
      return Error(ErrorKind::argument, message, {}, {name});
    };
    if (weight == model.values.end())
      throw refusal(format("the model has no weight {}", quote(name)));
    const Tensor& own = *weight->constant;
    if (own.type() != tensor.type() || own.shape() != tensor.shape()) {
      throw refusal(format("weight {} is {}{}, but was given as {}{}", quote(name), own.type(),
                           own.shape(), tensor.type(), tensor.shape()));
    }
    weight->constant = tensor;
  }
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
