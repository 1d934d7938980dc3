// ONNX's own schemas, from the file that tests/standard/schemas.py has written.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/operators/attributes.h"

namespace onnxrun::test {

struct OnnxSchema {
  struct Input {
    /// Inputs of one group have one type.
    std::string group;
    std::set<std::string> types;
  };

  std::vector<Input> inputs;
  std::map<std::string, Attributes::Entry> defaults;
};

/// By qualified operator, and by the opset that brought the version.
const std::map<std::string, std::map<int, OnnxSchema>>& onnx_schemas();

}  // namespace onnxrun::test
