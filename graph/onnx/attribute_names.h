// An attribute that nothing reads would leave its node running with a default, and silently wrong.
#pragma once

#include <string_view>

#include "graph/ir/ir.h"

namespace onnxrun {

/// Throws a Fault if the node's operator is a known one, and has no such attribute in its opset.
void check_attribute_name(const Node& node, std::string_view name);

}  // namespace onnxrun
