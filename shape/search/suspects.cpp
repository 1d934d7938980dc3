// A last index or a divisor may be frozen although no shape is, and so no traced size is known.
#include <algorithm>
#include <cmath>

#include "graph/core/types.h"
#include "shape/rules/parameters.h"
#include "shape/search/frozen_values.h"

namespace onnxrun {
namespace {

/// Smaller numbers are far more often meant as they are.
constexpr int64_t least_suspect = 3;

class Suspects {
 public:
  explicit Suspects(const Trial& trial) : trial_(trial), facts_(trial.facts()) {
    const Model& model = trial.history().model();
    const auto live = live_nodes(model.graph);
    for (const Node& node : model.graph.nodes) {
      if (!live.contains(&node) || node.output(0) == no_value || !facts_[node.output(0)].shape)
        continue;
      nodes_.push_back(&node);
      if (node.is("Gather") || node.is("Slice")) ++selections_[node.input(0)];
    }
  }

  std::vector<Problem> problems() const {
    std::vector<Problem> found;
    for (const Node* node : nodes_) {
      std::optional<Lookalike> suspect;
      try {
        if (node->is("Div") || node->is("Mul")) suspect = divisor_of_sum(*node);
        if (node->is("Gather") || node->is("Slice"))
          suspect = lone_position(facts_.as_judged(*node));
      } catch (const Undetermined&) {
        continue;  // Its axes depend on data.
      }
      if (!suspect) continue;
      found.push_back(
          {.message =
               format("{} has {}, which looks as if it came from {} in a traced run",
                      describe(*node, trial_.history().model()), suspect->constant, suspect->size) +
               detail_line("note", "if it did, the model is right at that size only") +
               detail_line("help",
                           "in the source, write x.mean(axis) or x[:, -1], and export it again"),
           .node = node->name});
    }
    return found;
  }

 private:
  /// The traced ones have an inspection of their own.
  bool is_open(const Dim& size) const {
    return size.is_closed() && !size.is_number() && !trial_.hypothesis().trace.affects(size);
  }

  std::optional<Lookalike> divisor_of_sum(const Node& node) const {
    const size_t factor = node.is("Mul") && facts_[node.input(0)].has_known_values() ? 0 : 1;
    const Fact& constant = facts_[node.input(factor)];
    const Node* sum = trial_.history().producer(node.input(1 - factor));
    if (sum == nullptr || !sum->is("ReduceSum") || !constant.has_known_values() ||
        constant.values->size() != 1 || !is_floating(constant.type))
      return std::nullopt;
    const auto value = read_element<double>(constant.type, constant.to_tensor().data(), 0);
    const double count = node.is("Div") ? value : 1 / value;
    if (!(count >= least_suspect && std::abs(count - std::round(count)) <= 1e-6 * count))
      return std::nullopt;
    const std::vector<const Fact*> inputs = facts_.inputs_of(*sum);
    const NodeView view(*sum, inputs);
    Dim size = 1;
    const std::vector<bool> is_summed = reduced_axes(view);
    for (size_t axis = 0; axis < is_summed.size(); ++axis)
      size = size * (is_summed[axis] ? view.size({0, axis}) : 1);
    return is_open(size) ? std::optional(Lookalike{format("the constant {:g}", value), size})
                         : std::nullopt;
  }

  /// One position far into an axis. If others are read too, the axis holds features.
  std::optional<Lookalike> lone_position(const Node& node) const {
    if (selections_.at(node.input(0)) > 1) return std::nullopt;
    const std::vector<const Fact*> inputs = facts_.inputs_of(node);
    const NodeView view(node, inputs);
    const Dims positions = node.is("Gather") ? view.integers(1) : view.list("starts", 1).value();
    if (positions.size() != 1 || !positions[0].is_number() || positions[0].number() < least_suspect)
      return std::nullopt;
    if (node.is("Slice") && view.list("ends", 2).value()[0] - 1 != positions[0])
      return std::nullopt;
    const size_t axis = node.is("Gather")
                            ? view.axis()
                            : view.axes(3, view.rank(0)).value_or(std::vector<size_t>{0})[0];
    const Dim& size = view.size({0, axis});
    return is_open(size) ? std::optional(Lookalike{format("the index {}", positions[0]), size})
                         : std::nullopt;
  }

  const Trial& trial_;
  const Inference& facts_;
  std::vector<const Node*> nodes_;
  std::map<ValueId, int> selections_;
};

}  // namespace

std::vector<Problem> find_suspect_values(const Trial& trial) { return Suspects(trial).problems(); }

}  // namespace onnxrun
