// The tables of rules, one per family of operators.
#pragma once

#include <vector>

#include "shape/rules/parameters.h"
#include "shape/rules/rule.h"

namespace onnxrun {

std::vector<Rule> algebra_rules();
std::vector<Rule> attention_rules();
std::vector<Rule> blocks_rules();
std::vector<Rule> cast_rules();
std::vector<Rule> classical_rules();
std::vector<Rule> contrib_attention_rules();
std::vector<Rule> control_flow_rules();
std::vector<Rule> convolution_rules();
std::vector<Rule> detection_rules();
std::vector<Rule> elementwise_rules();
std::vector<Rule> index_rules();
std::vector<Rule> matmul_rules();
std::vector<Rule> movement_rules();
std::vector<Rule> normalization_rules();
std::vector<Rule> packing_rules();
std::vector<Rule> pooling_rules();
std::vector<Rule> quantization_rules();
std::vector<Rule> quantized_product_rules();
std::vector<Rule> random_rules();
std::vector<Rule> recurrent_rules();
std::vector<Rule> reduction_rules();
std::vector<Rule> reshape_rules();
std::vector<Rule> resize_rules();
std::vector<Rule> sampling_rules();
std::vector<Rule> selection_rules();
std::vector<Rule> sequence_rules();
std::vector<Rule> signal_rules();
std::vector<Rule> softmax_rules();
std::vector<Rule> source_rules();
std::vector<Rule> stateful_rules();
std::vector<Rule> text_rules();

/// Of the matrix product of input 0 and input `b`.
Dims matmul_shape(const NodeView& node, size_t b);

/// The batch of input 0, so many channels, and the positions of the window.
Dims windowed_shape(const NodeView& node, const Dim& channels, const Window& window);

/// Of the convolution of input 0 with input `weights`. The bias may be absent.
Dims conv_shape(const NodeView& node, size_t weights, size_t bias);

/// For the inputs and the attributes that a kernel lacks. An attribute may have its default.
void refuse_inputs(const NodeView& node, std::initializer_list<size_t> inputs);
void refuse_attributes(const NodeView& node, std::initializer_list<std::string_view> names);

/// Query heads come in equal groups, one for each head of the keys.
void require_groups(const NodeView& node, const Dim& query_heads, const Dim& key_heads);
/// So many elements of a head turn, in pairs.
void require_pairs(const NodeView& node, const Dim& rotated, const Dim& head_size);

}  // namespace onnxrun
