#include "graph/operators/families.h"

namespace onnxrun::schemas {
namespace {

AttributeSchema with_default(const char* name, Attributes::Entry fallback) {
  AttributeSchema attribute = name;
  attribute.fallback = std::move(fallback);
  return attribute;
}

}  // namespace

Schema since(int64_t opset, Schema schema) {
  schema.first_opset = opset;
  return schema;
}

AttributeSchema integer(const char* name, int64_t fallback) { return with_default(name, fallback); }
AttributeSchema flag(const char* name, bool fallback) { return integer(name, fallback ? 1 : 0); }
AttributeSchema real(const char* name, float fallback) { return with_default(name, fallback); }
AttributeSchema text(const char* name, const char* fallback) {
  return with_default(name, fallback);
}

AttributeSchema type(const char* name, DType fallback) {
  return integer(name, static_cast<int64_t>(fallback));
}

AttributeSchema choice(const char* name, std::vector<std::string_view> choices) {
  AttributeSchema attribute = with_default(name, std::string(choices.front()));
  attribute.choices = std::move(choices);
  return attribute;
}

AttributeSchema implied(const char* name, Attributes::Entry value) {
  AttributeSchema attribute = with_default(name, std::move(value));
  attribute.is_implied = true;
  return attribute;
}

AttributeList with(AttributeList first, const AttributeList& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

AttributeList with_window(const AttributeList& more) {
  return with({choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}), "kernel_shape",
               "pads", "strides"},
              more);
}

AttributeList with_filters(const AttributeList& more) {
  return with_window(with({"dilations", integer("group", 1)}, more));
}

}  // namespace onnxrun::schemas
