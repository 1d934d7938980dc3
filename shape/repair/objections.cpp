#include "shape/repair/objections.h"

#include <algorithm>

#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

/// Whether one of its operands is learnt, and so has its sizes for good.
bool has_weights(const Node& node, const Trial& trial) {
  return !has_output_shape(node) && std::ranges::any_of(node.inputs, [&](ValueId id) {
    return id != no_value && trial.facts()[id].type != DType::int64 &&
           trial.facts()[id].shape != Dims{} && trial.facts()[id].shape != Dims{0} &&
           trial.history().inputs_behind(id).empty();
  });
}

/// Whether a node behind the site accepts only some of the freed sizes.
bool is_doubted(const Site& site, const Trial& trial) {
  return std::ranges::any_of(trial.defects(), [&](const Defect& defect) {
    return defect.kind == Defect::Kind::doubt &&
           trial.history().ancestry(defect.value)[site.node->output(0)];
  });
}

}  // namespace

std::vector<Problem> find_objections(const Trial& trial) {
  std::vector<Problem> found;
  const auto object = [&](const Node& node, const std::string& complaint) {
    if (std::ranges::count(found, node.name, &Problem::node) > 0) return;
    found.push_back({.message = format("{} {}", describe(node, trial.history().model()), complaint),
                     .node = node.name});
  };
  for (const auto& [name, pin] : trial.hypothesis().pinned) {
    if (pin.obstacle == nullptr || !has_weights(*pin.obstacle, trial))
      found.push_back(pin_problem(pin, trial.history().model()));
  }
  for (const Defect& defect : trial.defects()) {
    const Node* node = trial.history().producer(defect.value);
    if (defect.kind == Defect::Kind::frozen && node != nullptr && !has_weights(*node, trial)) {
      const auto name = [](const Dim& size) { return to_string(size); };
      object(*node, "stays frozen: " + in_words(defect.evidence.value(), name));
    }
  }
  for (const Site& site : trial.sites()) {
    const Edit& edit = site.edit();
    if (edit.scrambles) {
      object(*site.node, format("has the constant {}, which would cut across the axes of {}",
                                trial.describe_written(site),
                                trial.facts()[site.node->input(0)].shape.value()));
    }
    // It was then more likely meant to follow a tensor that is made later.
    if (edit.guesses_scale && is_doubted(site, trial)) {
      object(*site.node, format("has the constant {}; {} is a guess, and does not fit all sizes",
                                trial.describe_written(site), edit.entries));
    }
  }
  return found;
}

}  // namespace onnxrun
