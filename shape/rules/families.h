// The tables of rules, one per family of operators.
#pragma once

#include <vector>

#include "shape/rule.h"

namespace onnxrun {

std::vector<Rule> control_flow_rules();
std::vector<Rule> elementwise_rules();
std::vector<Rule> index_rules();
std::vector<Rule> linear_rules();
std::vector<Rule> movement_rules();
std::vector<Rule> recurrent_rules();
std::vector<Rule> reduction_rules();
std::vector<Rule> reshape_rules();
std::vector<Rule> resize_rules();
std::vector<Rule> source_rules();
std::vector<Rule> window_rules();

/// Checks the operands of the work that rewrites have fused onto a node with this result.
void check_epilogue(const NodeView& node, const Dims& result);

}  // namespace onnxrun
