#include "tests/onnx_schemas.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "graph/files/file.h"

namespace onnxrun::test {

const std::map<std::string, std::map<int, OnnxSchema>>& onnx_schemas() {
  static const auto all = [] {
    const char* path = std::getenv("ONNXRUN_SCHEMAS");
    if (path == nullptr) throw std::runtime_error("ONNXRUN_SCHEMAS is not set; ./dev test sets it");
    std::map<std::string, std::map<int, OnnxSchema>> schemas;
    for (const auto& given : nlohmann::json::parse(InputFile(path).read_all())) {
      OnnxSchema& schema = schemas[given["op"]][given["opset"]];
      for (const auto& input : given["inputs"])
        schema.inputs.push_back({input["group"], input["types"]});
      for (const auto& [name, value] : given["defaults"].items()) {
        if (value.is_string()) schema.defaults[name] = value.get<std::string>();
        if (value.is_number_float()) schema.defaults[name] = value.get<float>();
        if (value.is_number_integer()) schema.defaults[name] = value.get<int64_t>();
      }
    }
    return schemas;
  }();
  return all;
}

}  // namespace onnxrun::test
