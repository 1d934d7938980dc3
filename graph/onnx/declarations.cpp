#include "graph/onnx/declarations.h"

#include <utility>

#include "graph/core/limits.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {

Declaration declaration_of(const onnx::TypeProto& type) {
  if (type.has_optional_type()) {
    Declaration content = declaration_of(type.optional_type().elem_type());
    return std::exchange(content.is_optional, true) ? Declaration{} : content;
  }
  if (type.has_sequence_type()) {
    Declaration item = declaration_of(type.sequence_type().elem_type());
    return std::exchange(item.is_sequence, true) || item.is_optional ? Declaration{} : item;
  }
  if (type.has_map_type()) {
    const DType keys = dtype_from_onnx(type.map_type().key_type());
    const DType values = dtype_from_onnx(type.map_type().value_type().tensor_type().elem_type());
    return keys != DType::undefined ? Declaration{.type = values, .key_type = keys} : Declaration{};
  }
  Declaration declared{.type = dtype_from_onnx(type.tensor_type().elem_type())};
  if (!type.tensor_type().has_shape()) return declared;
  if (std::cmp_greater(type.tensor_type().shape().dim_size(), limits::rank))
    throw Error(ErrorKind::model,
                format("the model declares a tensor of more than {} axes", limits::rank));
  auto& shape = declared.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    shape.push_back(
        {dim.has_dim_value() ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return declared;
}

Metadata metadata_of(const onnx::ModelProto& model) {
  Metadata metadata{model.producer_name(), model.domain(),       model.model_version(),
                    model.doc_string(),    model.graph().name(), model.graph().doc_string()};
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

}  // namespace onnxrun
