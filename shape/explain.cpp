#include "shape/explain.h"

#include <algorithm>

#include "graph/types.h"
#include "shape/history.h"
#include "shape/input_facts.h"
#include "shape/rule.h"

namespace onnxrun {
namespace {

constexpr size_t most_values_shown = 12;
constexpr size_t most_operands_shown = 6;

/// Writes the message for one fault, from the sizes that met it and those the author had in mind.
class Explanation {
 public:
  Explanation(const Model& model, const Node& node, const Fault& fault, const Inference& actual,
              const Inference& intended)
      : model_(model),
        node_(node),
        fault_(fault),
        actual_(actual),
        intended_(intended),
        history_(model, actual) {}

  Error to_error() const {
    std::string message = format("{} {}", describe(node_, model_), fault_.what());
    std::vector<std::string> tensors;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (node_.inputs[i] == no_value || (i >= most_operands_shown && !is_blamed(i))) continue;
      message += detail_line(rule_for(node_).parameter(i).name, operand(i));
      tensors.push_back(model_.name(node_.inputs[i]));
    }
    for (bool first = true; const std::string& cause : causes()) {
      message += detail_line(std::exchange(first, false) ? "cause" : "", cause);
    }
    if (const std::string text = note(); !text.empty()) message += detail_line("note", text);
    if (!fault_.help.empty()) message += detail_line("help", fault_.help);
    return {fault_.kind, message, node_.name, tensors};
  }

 private:
  bool is_blamed(size_t input) const {
    return std::ranges::count(fault_.blamed, input, &InputAxis::input) > 0;
  }

  /// "'x'  float32[batch, 3] = [2, 3]", or the values where it is they that matter.
  std::string operand(size_t i) const {
    const ValueId id = node_.inputs[i];
    const Fact& actual = actual_[id];
    const Fact& intended = intended_[id];
    std::string text = quote(model_.name(id)) + "  ";
    const bool shows_values = rule_for(node_).parameter(i).decides_sizes && actual.values &&
                              actual.values->size() <= most_values_shown;
    if (shows_values) {
      if (model_.constant(id) != nullptr) text = "constant ";
      const bool symbolic = intended.values && !intended.has_known_values();
      if (symbolic && intended.values != actual.values) text += values_to_string(intended) + " = ";
      text += values_to_string(actual);
      return i == 1 && !fault_.reading.empty() ? text + " = " + fault_.reading : text;
    }
    if (!intended.shape || !actual.shape || intended.has_known_shape())
      return text + to_string(actual);
    const bool same = to_string(intended) == to_string(actual);
    return text + to_string(intended) + (same ? "" : " = " + to_string(*actual.shape));
  }

  std::vector<std::string> causes() const {
    std::vector<std::string> lines;
    if (!fault_.cause.empty()) lines.push_back(fault_.cause);
    if (fault_.kind == ErrorKind::data) {
      for (const InputAxis blamed : fault_.blamed) lines.push_back(source_of_values(blamed.input));
      return lines;
    }
    for (const TensorAxis at : sizes_to_trace()) {
      for (const std::string& line : history_.trace(at)) {
        if (std::ranges::count(lines, line) == 0) lines.push_back(line);
      }
    }
    return lines;
  }

  std::string source_of_values(size_t input) const {
    const std::string_view role = rule_for(node_).parameter(input).name;
    std::vector<std::string> sources;
    for (const ValueId id : history_.inputs_behind(node_.input(input))) {
      sources.push_back(history_.describe_value(id));
    }
    return format("the values of {} come from {}", role,
                  sources.empty() ? "constants of the model" : enumerate(sources));
  }

  /// Where a rule blames many axes, those that change with the input are the likely culprits.
  std::vector<TensorAxis> sizes_to_trace() const {
    std::vector<TensorAxis> all;
    std::vector<TensorAxis> variable;
    for (const auto [input, axis] : fault_.blamed) {
      const ValueId id = node_.input(input);
      if (id == no_value || !actual_[id].shape || axis >= actual_[id].shape->size()) continue;
      all.push_back({id, axis});
      const auto& intended = intended_[id].shape;
      if (!intended || axis >= intended->size() || !(*intended)[axis].is_number()) {
        variable.push_back({id, axis});
      }
    }
    const bool blames_whole_tensor = node_.is("Reshape") && !variable.empty();
    return blames_whole_tensor ? variable : all;
  }

  std::string note() const {
    if (fault_.kind != ErrorKind::shape) return {};
    for (const Finding& finding : intended_.findings()) {
      if (finding.node == &node_ && finding.reach == Reach::always) {
        return "this fails for every non-empty input";
      }
    }
    return {};
  }

  const Model& model_;
  const Node& node_;
  const Fault& fault_;
  const Inference& actual_;
  const Inference& intended_;
  History history_;
};

const Node* find_node(const Model& model, int32_t origin) {
  const Node* found = nullptr;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.origin == origin) found = &node;
    }
  });
  return found;
}

}  // namespace

Error explain(const Model& model, const RunFailure& failure) {
  Inference actual(model, any_inputs(model).facts, failure.observed);
  Inference intended(model, intended_inputs(model).facts);
  actual.run();
  intended.run();

  // The rules complain about the user's node, where the run may have met a fused one.
  const Finding* finding =
      failure.fault.kind == ErrorKind::shape ? actual.fatal_finding() : nullptr;
  if (finding != nullptr) {
    return Explanation(model, *finding->node, finding->fault, actual, intended).to_error();
  }
  const Node* node = find_node(model, failure.origin);
  if (node == nullptr) return {failure.fault.kind, format("the model {}", failure.fault.what())};
  return Explanation(model, *node, failure.fault, actual, intended).to_error();
}

void require_runnable(const Model& model) {
  Inference any(model, any_inputs(model).facts);
  const Finding* finding = any.run().fatal_finding();
  if (finding == nullptr) return;

  // The author's own names for the sizes read better, if they lead to the same place.
  Inference intended(model, intended_inputs(model).facts);
  const auto& findings = intended.run().findings();
  const auto same = std::ranges::find(findings, finding->node, &Finding::node);
  if (same == findings.end())
    throw Explanation(model, *finding->node, finding->fault, any, intended).to_error();
  throw Explanation(model, *same->node, same->fault, intended, intended).to_error();
}

}  // namespace onnxrun
