// A node's attributes, as the file has them.
#pragma once

#include <onnx/onnx_pb.h>

#include <optional>

#include "graph/ir/ir.h"

namespace onnxrun {

/// Files of IR version 1 do not say which field of an attribute is in use.
onnx::AttributeProto::AttributeType type_of(const onnx::AttributeProto& proto);

/// Nothing for tensors and graphs, and for the types that no supported operator has.
std::optional<Attributes::Entry> plain_value(const onnx::AttributeProto& proto);

/// Throws if a name stands twice or, unless the node `is_call`, if its operator has no such
/// attribute. If it `is_lenient`, the names of other opsets pass, for `repair` to mend.
void check_attribute_names(const onnx::NodeProto& proto, const Node& node, bool is_call,
                           bool is_lenient, const Model& model);

/// The tensor that the one attribute of a Constant node stands for.
Tensor value_of_constant(const Node& node, const Model& model);

}  // namespace onnxrun
