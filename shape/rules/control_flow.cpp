// What If and Loop need of themselves. Their outputs come from their subgraphs: see inference.cpp.
#include "graph/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

/// Old PyTorch exports have integer conditions, and their meaning is plain.
void require_condition(const NodeView& node, size_t i) {
  node.require_type(i, is_arithmetic, "type bool");
  node.require_single(i);
}

void require_count(size_t found, size_t wanted, std::string_view role, std::string_view what) {
  if (found == wanted) return;
  throw Fault::malformed(format("needs {} in its {}, but that has {}",
                                count_of(static_cast<int64_t>(wanted), what), role, found));
}

void if_rule(const NodeView& view) {
  const Node& node = view.node();
  for (const char* role : {"then_branch", "else_branch"}) {
    const Graph& branch = node.subgraphs[node.subgraph_index(role)];
    require_count(branch.inputs.size(), 0, role, "input");
    require_count(branch.outputs.size(), std::max(branch.outputs.size(), node.outputs.size()), role,
                  "output");
  }
  require_condition(view, 0);
  throw Undetermined();
}

void loop(const NodeView& view) {
  const Node& node = view.node();
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  const size_t carried = std::max<size_t>(node.inputs.size(), 2) - 2;
  require_count(body.inputs.size(), 2 + carried, "body", "input");
  const size_t least = 1 + std::max(carried, node.outputs.size());
  require_count(body.outputs.size(), std::max(body.outputs.size(), least), "body", "output");
  for (size_t i = 0; i < carried; ++i) view.input(2 + i);
  if (view.has_input(0)) view.integer(0);
  if (view.has_input(1)) require_condition(view, 1);
  throw Undetermined();
}

}  // namespace

std::vector<Rule> control_flow_rules() {
  return {
      {"If", "cond", if_rule},
      {"Loop", "trips? cond? initial?...", loop},
  };
}

}  // namespace onnxrun
