// What the operators with subgraphs need of themselves. For their outputs, see subgraphs.cpp.
#include "graph/core/types.h"
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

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

void scan(const NodeView& view) {
  const Scanning layout = scanning(view.node());
  const size_t first = layout.first_state + layout.states;
  const auto scanned = [&](size_t i) {
    if (!layout.is_batched)
      return InputAxis{first + i, normalize_axis(layout.inputs[i].axis, view.rank(first + i))};
    view.require_min_rank(first + i, 2);
    return InputAxis{first + i, 1};
  };
  for (size_t i = 0; i < layout.inputs.size(); ++i)
    view.require_equal(scanned(0), scanned(i), "the lengths of what it scans");
  if (!layout.is_batched) throw Undetermined();
  for (size_t i = layout.first_state; i < view.input_count(); ++i) {
    view.require_min_rank(i, 1);
    view.require_equal({first, 0}, {i, 0}, "the batch sizes");
  }
  view.require_integer(0);
  view.require_shape(0, {view.size({first, 0})});
  throw Undetermined();
}

void sequence_map(const NodeView& view) {
  const Node& node = view.node();
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  require_count(body.inputs.size(), node.inputs.size(), "body", "input");
  require_count(body.outputs.size(), std::max(body.outputs.size(), node.outputs.size()), "body",
                "output");
  for (size_t i = 1; i < view.input_count(); ++i) {
    if (view.type(i) == DType::sequence)
      view.require_equal({0, 0}, {i, 0}, "the lengths of the sequences");
  }
  throw Undetermined();
}

std::vector<ScanAxis> scan_axes(const Node& node, size_t count, std::string_view axes,
                                std::string_view directions) {
  const auto entry = [&](std::string_view name, size_t i) -> int64_t {
    const auto* list = node.attributes.find<std::vector<int64_t>>(name);
    if (list == nullptr) return 0;
    if (list->size() != count)
      throw Fault::malformed(format("has {} {}, but needs {}", name, *list,
                                    count_of(static_cast<int64_t>(count), "entry", "entries")));
    return (*list)[i];
  };
  std::vector<ScanAxis> all;
  for (size_t i = 0; i < count; ++i) all.push_back({entry(axes, i), entry(directions, i) != 0});
  return all;
}

}  // namespace

Scanning scanning(const Node& node) {
  const Graph& body = node.subgraphs[node.subgraph_index("body")];
  const bool is_batched = node.attributes.flag("has_batch_axis");
  const size_t first_state = is_batched ? 1 : 0;
  const size_t scanned = node.attributes.positive("num_scan_inputs");
  if (node.inputs.size() < first_state + scanned)
    throw Fault::malformed(format("has too few inputs to scan {} of them", scanned));
  const size_t states = node.inputs.size() - first_state - scanned;
  require_count(body.inputs.size(), states + scanned, "body", "input");
  require_count(body.outputs.size(), std::max({body.outputs.size(), states, node.outputs.size()}),
                "body", "output");
  return {
      is_batched, first_state, states,
      scan_axes(node, scanned, "scan_input_axes",
                is_batched ? "directions" : "scan_input_directions"),
      scan_axes(node, body.outputs.size() - states, "scan_output_axes", "scan_output_directions")};
}

std::vector<Rule> control_flow_rules() {
  return {
      {"If", if_rule},
      {"Loop", loop},
      {"Scan", scan},
      {"SequenceMap", sequence_map},
  };
}

}  // namespace onnxrun
