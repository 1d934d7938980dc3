#include "graph/onnx/attribute_proto.h"

#include <unordered_set>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/onnx/declarations.h"
#include "graph/operators/standard.h"

namespace onnxrun {

onnx::AttributeProto::AttributeType type_of(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  if (proto.type() != Proto::UNDEFINED) return proto.type();
  if (proto.has_i()) return Proto::INT;
  if (proto.has_f()) return Proto::FLOAT;
  if (proto.has_s()) return Proto::STRING;
  if (proto.has_t()) return Proto::TENSOR;
  if (proto.has_g()) return Proto::GRAPH;
  if (proto.floats_size() > 0) return Proto::FLOATS;
  return proto.strings_size() > 0 ? Proto::STRINGS : Proto::INTS;
}

std::optional<Attributes::Entry> plain_value(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  const auto list = [](const auto& field) { return std::vector(field.begin(), field.end()); };
  switch (type_of(proto)) {
    case Proto::INT: return proto.i();
    case Proto::FLOAT: return proto.f();
    case Proto::STRING: return proto.s();
    case Proto::INTS: return list(proto.ints());
    case Proto::FLOATS: return list(proto.floats());
    case Proto::STRINGS: return list(proto.strings());
    case Proto::TYPE_PROTO: return declaration_of(proto.tp());
    default: return std::nullopt;
  }
}

void check_attribute_names(const onnx::NodeProto& proto, const Node& node, bool is_call,
                           bool is_lenient, const Model& model) {
  try {
    std::unordered_set<std::string_view> seen;
    for (const auto& attribute : proto.attribute()) {
      if (!seen.insert(attribute.name()).second)
        throw Fault::malformed(format("has the attribute {} twice", quote(attribute.name())));
      if (is_call || node.schema == nullptr) continue;
      const bool may_be_mended = is_lenient && !node.is_inlined &&
                                 node.opset >= oldest_mended_opset &&
                                 node.schema->has_in_some_opset(attribute.name());
      if (!may_be_mended) node.schema->check_attribute(attribute.name(), node.opset);
    }
  } catch (const Fault& fault) {
    throw Error(fault.kind, format("{} {}", describe(node, model), fault.what()), node.name);
  }
}

Tensor value_of_constant(const Node& node, const Model& model) {
  const auto malformed = [&] {
    return Error(ErrorKind::model, describe(node, model) + " needs one value and one output",
                 node.name);
  };
  const auto& entries = node.attributes.all();
  if (entries.size() != 1 || node.outputs.size() != 1) throw malformed();
  return std::visit(
      [&]<class T>(const T& value) -> Tensor {
        if constexpr (std::is_same_v<T, Tensor>) {
          return value;
        } else if constexpr (std::is_same_v<T, Declaration> ||
                             std::is_same_v<T, std::vector<PostOp>>) {
          throw malformed();
        } else if constexpr (dtype_of<T> != DType::undefined) {
          return Tensor::of<T>({}, {value});
        } else {
          return Tensor::of({std::ssize(value)}, value);
        }
      },
      entries.front().second);
}

}  // namespace onnxrun
