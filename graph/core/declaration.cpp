#include "graph/core/declaration.h"

#include "graph/core/text.h"

namespace onnxrun {

std::string to_string(const Declaration& declared) {
  std::string type =
      describe_container(declared.is_sequence, declared.is_optional) + to_string(declared.type);
  if (!declared.shape) return type;
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *declared.shape) {
    sizes.push_back(size ? std::to_string(*size) : escape(name.empty() ? "?" : name));
  }
  return format("{}[{}]", type, join(sizes, ", "));
}

std::string describe_container(bool is_sequence, bool is_optional) {
  return format("{}{}", is_optional ? "optional " : "", is_sequence ? "sequence of " : "");
}

}  // namespace onnxrun
