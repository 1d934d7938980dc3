// The tables of schemas, one for each family of operators, and the words that they are written in.
#pragma once

#include "graph/operators/schema.h"

namespace onnxrun::schemas {

std::vector<Schema> algebra_schemas();
std::vector<Schema> attention_schemas();
std::vector<Schema> blocks_schemas();
std::vector<Schema> cast_schemas();
std::vector<Schema> classical_schemas();
std::vector<Schema> compound_schemas();
std::vector<Schema> contrib_attention_schemas();
std::vector<Schema> control_flow_schemas();
std::vector<Schema> convolution_schemas();
std::vector<Schema> detection_schemas();
std::vector<Schema> elementwise_schemas();
std::vector<Schema> index_schemas();
std::vector<Schema> matmul_schemas();
std::vector<Schema> movement_schemas();
std::vector<Schema> normalization_schemas();
std::vector<Schema> packing_schemas();
std::vector<Schema> pooling_schemas();
std::vector<Schema> quantization_schemas();
std::vector<Schema> quantized_product_schemas();
std::vector<Schema> random_schemas();
std::vector<Schema> recurrent_schemas();
std::vector<Schema> reduction_schemas();
std::vector<Schema> reshape_schemas();
std::vector<Schema> resize_schemas();
std::vector<Schema> sampling_schemas();
std::vector<Schema> selection_schemas();
std::vector<Schema> sequence_schemas();
std::vector<Schema> signal_schemas();
std::vector<Schema> softmax_schemas();
std::vector<Schema> source_schemas();
std::vector<Schema> stateful_schemas();
std::vector<Schema> text_schemas();

/// The form that an operator has from that opset on.
Schema since(int64_t opset, Schema schema);

/// Without a default, like a bare name, but ready for `since` and `before`.
inline AttributeSchema plain(const char* name) { return name; }
AttributeSchema integer(const char* name, int64_t fallback);
AttributeSchema flag(const char* name, bool fallback = false);
AttributeSchema real(const char* name, float fallback);
AttributeSchema text(const char* name, const char* fallback);
AttributeSchema type(const char* name, DType fallback);
/// A string with one of these values, of which the first is the default.
AttributeSchema choice(const char* name, std::vector<std::string_view> choices);
/// See `AttributeSchema::is_implied`. Without a value, it is a flag that is set.
AttributeSchema implied(const char* name, Attributes::Entry value = int64_t{1});

using AttributeList = std::vector<AttributeSchema>;

AttributeList with(AttributeList first, const AttributeList& more);
/// Adds the attributes of a sliding window, or all those of a convolution.
AttributeList with_window(const AttributeList& more);
AttributeList with_filters(const AttributeList& more = {});

}  // namespace onnxrun::schemas
