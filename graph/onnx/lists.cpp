#include "graph/onnx/lists.h"

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {

std::optional<Tensor> find_list(const Attributes& given,
                                std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Attributes::Entry* entry = given.given(name);
    if (entry == nullptr) continue;
    Tensor list = std::visit(
        [&]<class T>(const T& value) -> Tensor {
          if constexpr (std::is_same_v<T, Tensor>) {
            return value.reshaped({value.size()});
          } else if constexpr (std::is_same_v<T, Shape> || std::is_same_v<T, std::vector<float>> ||
                               std::is_same_v<T, std::vector<std::string>>) {
            return Tensor::of({std::ssize(value)}, value);
          } else {
            throw Fault::malformed(format("needs attribute {} to be a list", quote(name)));
          }
        },
        *entry);
    if (list.size() > 0) return list;
  }
  return std::nullopt;
}

Tensor required_list(const Attributes& given, std::initializer_list<std::string_view> names) {
  if (std::optional<Tensor> list = find_list(given, names)) return *list;
  throw Fault::malformed(format("lacks attribute {}", join({names.begin(), names.end()}, " or ")));
}

std::vector<double> numbers_in(const Attributes& given,
                               std::initializer_list<std::string_view> names) {
  const std::optional<Tensor> list = find_list(given, names);
  if (!list) return {};
  if (!is_arithmetic(list->type()))
    throw Fault::malformed(format("needs numbers in attribute {}", quote(*names.begin())));
  std::vector<double> numbers(list->size());
  for (int64_t i = 0; i < list->size(); ++i)
    numbers[i] = read_element<double>(list->type(), list->data(), i);
  return numbers;
}

void require_length(std::string_view name, size_t length, size_t wanted) {
  if (length == wanted) return;
  throw Fault::malformed(format("needs {} in {}, but has {}",
                                count_of(static_cast<int64_t>(wanted), "entry", "entries"), name,
                                length));
}

}  // namespace onnxrun
