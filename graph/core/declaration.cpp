#include "graph/core/declaration.h"

#include "graph/core/text.h"

namespace onnxrun {

std::string to_string(const Declaration& declared) {
  std::string type =
      describe_container(declared.is_sequence, declared.is_optional, declared.key_type) +
      to_string(declared.type);
  if (!declared.shape) return type;
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *declared.shape) {
    sizes.push_back(size ? std::to_string(*size) : escape(name.empty() ? "?" : name));
  }
  return format("{}[{}]", type, join(sizes, ", "));
}

std::string describe_container(bool is_sequence, bool is_optional, DType key_type) {
  std::string text =
      format("{}{}", is_optional ? "optional " : "", is_sequence ? "sequence of " : "");
  if (key_type == DType::undefined) return text;
  return format("{}{} from {} to ", text, is_sequence ? "maps" : "map", key_type);
}

}  // namespace onnxrun
