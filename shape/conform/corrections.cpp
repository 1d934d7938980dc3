#include "shape/conform/corrections.h"

#include <algorithm>

#include "shape/match/pattern.h"

namespace onnxrun {
namespace {

bool is_transform(const Node& node) { return node.is("STFT") || node.is("DFT"); }

bool is_part_of_spectrum(const Wiring& wiring, ValueId id) {
  for (ValueId previous = no_value; std::exchange(previous, id) != id;) {
    for (const std::string_view op :
         {"Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose"}) {
      if (const Node* node = wiring.producer(id, op)) id = node->input(0);
    }
  }
  return wiring.producer(id) != nullptr && is_transform(*wiring.producer(id));
}

}  // namespace

std::vector<PhaseSlip> find_phase_slips(const Model& model, const Graph& graph,
                                        const Inference& facts) {
  if (std::ranges::none_of(graph.nodes, is_transform)) return {};
  const Wiring wiring(graph);
  const Pattern y = anything();
  const Pattern test = op("Greater", {y, 0.0});
  const auto shifted_angle = [&](std::string_view shift) {
    return op(shift, {op("Atan", {op("Div", {y})})});
  };
  const Pattern phase = op("Where", {test, shifted_angle("Add"), shifted_angle("Sub")});

  std::vector<PhaseSlip> slips;
  for (const Node& node : graph.nodes) {
    // Unlike a fusion, it holds whatever the ranks are.
    const auto is_slip = [&](const Match& match) {
      const Node* greater = match.node(test);
      return match.scalar(greater->input(1)) == 0 && wiring.sole_reader(match[test]) == &node &&
             is_part_of_spectrum(wiring, match[y]);
    };
    if (std::ranges::any_of(Match(model, facts, wiring).find(phase, node), is_slip))
      slips.push_back({wiring.producer(node.input(0)), &node});
  }
  return slips;
}

}  // namespace onnxrun
