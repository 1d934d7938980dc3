// Constants that look frozen, although no node demands a size, and so no traced size is known.
#include <algorithm>
#include <cmath>
#include <ranges>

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
      if (is_reshape(node) || node.is("Squeeze")) flattened_.insert(node.input(0));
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
        if (!suspect && (node->is("Resize") || node->is("Slice"))) suspect = fixed_result(*node);
        if (has_large_kernel(*node)) suspect = kernel_of_head(*node);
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
                           "export the model again with that axis dynamic, or repair its fixed "
                           "export with --dynamic"),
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
    // These scale a loss or pixels.
    constexpr std::array commonplace = {10.0, 100.0, 255.0, 1000.0};
    const bool is_count =
        count >= least_suspect && std::abs(count - std::round(count)) <= 1e-6 * count;
    if (!is_count || std::ranges::count(commonplace, std::round(count)) > 0) return std::nullopt;
    const Dim size = reduced_size(*sum, facts_);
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
    if (node.is("Slice") &&
        view.list("ends", 2).value()[0] != std::min(positions[0].number(), largest_size) + 1)
      return std::nullopt;
    const size_t axis = node.is("Gather")
                            ? view.axis()
                            : view.axes(3, view.rank(0)).value_or(std::vector<size_t>{0})[0];
    // The first few of a last axis are more often columns of a table.
    if (axis + 1 == view.rank(0) && positions[0].number() < 2 * least_suspect) return std::nullopt;
    const Dim& size = view.size({0, axis});
    return is_open(size) ? std::optional(Lookalike{format("the index {}", positions[0]), size})
                         : std::nullopt;
  }

  /// A map is resized, or a padded signal is cut, to a number that an output then has, although
  /// that does not declare it.
  std::optional<Lookalike> fixed_result(const Node& node) const {
    const Dims data = facts_[node.input(0)].shape.value_or(Dims{});
    const Dims& result = facts_[node.output(0)].shape.value();
    for (size_t axis = 1; axis < std::min(data.size(), result.size()); ++axis) {
      const Dims symbols = data[axis].symbols();
      if (!is_open(data[axis]) || data[axis].is_symbol() || symbols.size() != 1) continue;
      const int64_t most = result[axis].bounds().high;
      const bool is_fixed =
          node.is("Resize") ? result[axis].is_number()
                            : (data[axis] - symbols[0]).bounds().low > 0 && most < INT32_MAX / 2;
      if (is_fixed && most >= least_suspect && sizes_open_output({node.output(0), axis}))
        return Lookalike{format("the {} {}", node.is("Resize") ? "size" : "end", most), symbols[0]};
    }
    return std::nullopt;
  }

  bool sizes_open_output(TensorAxis source) const {
    const History& history = trial_.history();
    for (const ValueId id : history.model().graph.outputs) {
      const auto& declared = history.model().values[id].declared.shape;
      for (size_t axis = 0; axis < facts_[id].shape.value_or(Dims{}).size(); ++axis) {
        const bool is_declared =
            declared && axis < declared->size() && (*declared)[axis].is_fixed();
        if (!is_declared && history.skip_copies({id, axis}) == source) return true;
      }
    }
    return false;
  }

  /// A large pool whose result is treated as one pixel.
  std::optional<Lookalike> kernel_of_head(const Node& pool) const {
    const Dim area = product(facts_[pool.input(0)].shape.value(), 2);
    const auto* pads = pool.attributes.find<Shape>("pads");
    if (!is_open(area) || (pads != nullptr && *pads != Shape(pads->size())) ||
        (!flattened_.contains(pool.output(0)) && !gates_a_map(pool)))
      return std::nullopt;
    return Lookalike{format("the kernel {}", pool.attributes.required<Shape>("kernel_shape")),
                     area};
  }

  /// Whether its result is broadcast against a map, which works only while it is one pixel.
  bool gates_a_map(const Node& pool) const {
    const Dims& result = facts_[pool.output(0)].shape.value();
    return std::ranges::any_of(facts_.conditions(), [&](const Condition& condition) {
      const auto& [kind, a, b] = condition.requirement;
      const auto is_pooled = [&](const Dim& size) { return size == a || size == b; };
      return kind == Requirement::Kind::broadcastable &&
             std::ranges::any_of(result | std::views::drop(2), is_pooled) &&
             std::max(a.bounds().high, b.bounds().high) / 3 >=
                 std::min(a.bounds().high, b.bounds().high);
    });
  }

  const Trial& trial_;
  const Inference& facts_;
  std::vector<const Node*> nodes_;
  std::map<ValueId, int> selections_;
  std::set<ValueId> flattened_;
};

}  // namespace

std::vector<Problem> find_suspect_values(const Trial& trial) { return Suspects(trial).problems(); }

}  // namespace onnxrun
