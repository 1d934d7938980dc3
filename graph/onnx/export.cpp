#include "graph/onnx/export.h"

#include <climits>
#include <map>

#include "graph/core/text.h"
#include "graph/files/output_file.h"
#include "graph/onnx/external_data.h"
#include "graph/onnx/traversal.h"

namespace onnxrun {
namespace fs = std::filesystem;
namespace {

/// Each location, with the fields that hold it.
std::map<std::string, std::vector<std::string*>> locations_of(onnx::ModelProto& model) {
  std::map<std::string, std::vector<std::string*>> locations;
  for_each_tensor(model, [&](onnx::TensorProto& tensor) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
    for (auto& entry : *tensor.mutable_external_data()) {
      if (entry.key() == "location") locations[entry.value()].push_back(entry.mutable_value());
    }
  });
  return locations;
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code missing;
  return fs::equivalent(a, b, missing);
}

/// Copies `data` beside `path` unless it is there already, and returns its location.
std::string bring_along(const InputFile& data, const std::string& location, const fs::path& path,
                        std::vector<fs::path>& written) {
  for (int attempt = fs::path(location).has_parent_path() ? 1 : 0;; ++attempt) {
    std::string name =
        attempt == 0 ? location : format("{}.{}.data", path.filename().native(), attempt);
    const fs::path target = path.parent_path() / name;
    std::error_code ignored;
    const fs::file_status status = fs::symlink_status(target, ignored);
    if (fs::is_regular_file(status) && have_same_contents(data, InputFile(target))) return name;
    if (fs::exists(status) || target == path) continue;
    copy_file(data, target);
    written.push_back(target);
    return name;
  }
}

}  // namespace

bool holds_model(const fs::path& path, onnx::ModelProto& model, const fs::path& source) {
  return is_same_file(path, source) ||
         std::ranges::any_of(locations_of(model), [&](const auto& entry) {
           return is_same_file(path, source.parent_path() / entry.first);
         });
}

void export_model(onnx::ModelProto& model, const fs::path& source, const fs::path& path) {
  if (holds_model(path, model, source) && !is_same_file(path, source)) {
    throw file_error(path, "holds the model's weights");
  }
  if (is_stream(path) && !locations_of(model).empty())
    throw file_error(path, "cannot take a model with external data; name a file in a folder");
  std::vector<fs::path> written;
  try {
    if (!is_same_file(fs::absolute(source).parent_path(), fs::absolute(path).parent_path())) {
      ExternalData external = ExternalData::beside(source);
      for (const auto& [location, fields] : locations_of(model)) {
        const std::string moved = bring_along(external.open(location), location, path, written);
        for (std::string* field : fields) *field = moved;
      }
    }
    if (model.ByteSizeLong() > INT_MAX)
      throw file_error(path, "would be over protobuf's limit of 2 GiB");
    write_file(path, {model.SerializeAsString()});
  } catch (...) {
    std::error_code ignored;
    for (const fs::path& copy : written) fs::remove(copy, ignored);
    throw;
  }
}

}  // namespace onnxrun
