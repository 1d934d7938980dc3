#include "shape/search/frozen_values.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/core/types.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// A constant with more different values is a weight.
constexpr size_t most_distinct_values = 4;
/// How many nodes may lie between a sum and the constant that scales it.
constexpr int nearby = 3;

bool combines_numbers(const Node& node) {
  return is_any_of(
      node, {"Add", "Clip", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
             "Max", "Min", "Mod", "Mul", "Pow", "Reciprocal", "Sub", "Where"});
}

bool passes_values_on(const Node& node) {
  return combines_numbers(node) ||
         is_any_of(node, {"Abs", "Cast", "Flatten", "Identity", "Log", "Neg", "Reshape", "Sqrt",
                          "Squeeze", "Transpose", "Unsqueeze"});
}

/// A constant, which is the same to us as its negative and its reciprocal.
class Factor {
 public:
  Factor(double value, DType type)
      : magnitude_(std::max(std::abs(value), 1 / std::abs(value))),
        tolerance_(size_of(type) == 2 && is_floating(type) ? 4e-3 : 2e-7) {}

  bool is(double number) const { return std::abs(magnitude_ - number) <= tolerance_ * number; }
  /// A half is too common to count.
  bool is_count() const { return magnitude_ > 2.5 && is(std::round(magnitude_)); }
  /// Activations and the scaling of pixels use these, whatever the sizes are.
  bool is_commonplace() const {
    return is(1) || is(2) || is(3) || is(std::sqrt(2)) || is(127.5) || is(255);
  }

  /// The forms that chance seldom gives. A mean may guard against dividing by 0.
  bool is_plainly_from(double n) const {
    const bool has_whole_root = std::floor(std::sqrt(n)) == std::sqrt(n);
    return is(n) || std::abs(magnitude_ - n) <= 1e-3 || is(n - 1) || is(n + 1) || is((n - 1) / 2) ||
           is(std::log(n)) || (is(std::sqrt(n)) && !has_whole_root);
  }

  /// Also those of a variance, of an orthonormal transform, and of a mean over pairs.
  bool is_from(double n) const {
    return is_plainly_from(n) || is(std::sqrt(n)) || (n > 1 && is(n / (n - 1))) || is(2 * n) ||
           is(n * n) || is(n * (n - 1)) || is(n * (n - 1) / 2);
  }

 private:
  double magnitude_;
  double tolerance_;
};

/// What lies around a node, as far as values pass on unchanged in kind.
struct Neighbourhood {
  /// The freed sizes that nodes add up along.
  Dims summed;
  Dims averaged;
  /// The constants that fixed sizes and activations call for.
  std::vector<double> expected;
};

class Inspection {
 public:
  Inspection(const Trial& trial, bool is_trace_known)
      : trial_(trial),
        facts_(trial.facts()),
        model_(trial.history().model()),
        trace_(trial.hypothesis().trace),
        is_trace_known_(is_trace_known) {
    const auto live = live_nodes(model_.graph);
    for_each_graph(model_.graph, [&](const Graph& graph) {
      for (const Node& node : graph.nodes) {
        if (!live.contains(&node) || !is_understood(node)) continue;
        nodes_.push_back(&node);
        for (const ValueId id : node.inputs) readers_.emplace(id, &node);
        if (const Dim size = reduced_size(node, facts_); trace_.number(size) && !node.is("MatMul"))
          reduced_.emplace(*trace_.number(size), size);
      }
    });
    for (ValueId id = 0; id < std::ssize(model_.values); ++id) note_sizes(shape_of(id));
  }

  std::vector<Problem> problems() const {
    std::vector<Problem> found;
    for (const Node* node : nodes_) {
      auto lookalike = frozen_position(*node, trial_);
      if (!lookalike) lookalike = frozen_operand(*node);
      if (!lookalike) continue;
      found.push_back(
          {.message = format("{} has {}, which looks as if it came from {} in the traced run",
                             describe(*node, model_), lookalike->constant, lookalike->size) +
                      detail_line("note", "if it did, freeing that size would give wrong numbers") +
                      detail_line("help",
                                  "export the model again with that axis dynamic, or at "
                                  "another size if this is chance"),
           .node = node->name});
    }
    return found;
  }

 private:
  Dims shape_of(ValueId id) const {
    return id != no_value ? facts_[id].shape.value_or(Dims{}) : Dims{};
  }

  bool is_understood(const Node& node) const {
    const auto has_shape = [&](ValueId id) { return id == no_value || facts_[id].shape; };
    return node.output(0) != no_value && has_shape(node.output(0)) &&
           std::ranges::all_of(node.inputs, has_shape);
  }

  /// Axes, and areas and volumes of neighbouring ones. The batch counts only where it is reduced.
  void note_sizes(const Dims& shape) {
    const auto is_beyond_batch = [&](const Dim& symbol) {
      return trial_.inputs().find(to_string(symbol))->axis > 0;
    };
    if (!seen_shapes_.insert(to_string(shape)).second) return;
    for (size_t length = 1; length <= shape.size(); ++length) {
      for (size_t first = 0; first + length <= shape.size(); ++first) {
        const Dim size = product(shape, first, first + length);
        const auto number = trace_.number(size);
        if (number && std::ranges::any_of(size.symbols(), is_beyond_batch))
          sizes_.try_emplace(*number, size);
      }
    }
  }

  std::optional<Lookalike> frozen_operand(const Node& node) const {
    // Arithmetic on the sizes themselves is how a sound export follows them.
    const Fact& result = facts_[node.output(0)];
    if (result.values && !result.has_known_values()) return std::nullopt;
    // PyTorch passes the list of an Expand through these, and that list has its own edits.
    if (result.values && result.shape->size() == 1 && is_any_of(node, {"Equal", "Where"}))
      return std::nullopt;
    for (const auto& [value, type] : constants_of(node)) {
      if (node.is("Mul") && is_stride_of_grid(value, node)) continue;
      if (const auto size = size_behind(Factor(value, type), node))
        return Lookalike{format("the constant {:g}", value), *size};
    }
    return std::nullopt;
  }

  /// A detector turns its cells into pixels by the stride of their map, whatever size that has.
  bool is_stride_of_grid(double factor, const Node& node) const {
    constexpr int64_t cells = 1024;
    if (factor < 2 || factor > cells || factor != std::floor(factor)) return false;
    const auto has_that_stride = [&](const Dim& size) {
      return trace_.affects(size) && size.substitute([&](const Dim&) {
        return cells * static_cast<int64_t>(factor);
      }) == cells;
    };
    return std::ranges::any_of(trial_.changes(), [&](const Site* site) {
      return site->edit().replaces_constant() &&
             std::ranges::any_of(site->edit().entries, has_that_stride) &&
             trial_.history().ancestry(node.output(0))[site->node->output(0)];
    });
  }

  std::map<double, DType> constants_of(const Node& node) const {
    std::map<double, DType> all;
    if (node.is("Gemm") && node.attributes.real("alpha") != 1)
      all[node.attributes.real("alpha")] = DType::float32;
    for (size_t i = 0; i < node.inputs.size() && combines_numbers(node); ++i) {
      for (const double value : distinct_values(node.inputs[i]))
        all[value] = facts_[node.inputs[i]].type;
    }
    return all;
  }

  std::set<double> distinct_values(ValueId id) const {
    if (id == no_value) return {};
    const Tensor* constant = model_.constant(id);
    if (constant == nullptr && !facts_[id].has_known_values()) return {};
    const Tensor tensor = constant != nullptr ? *constant : facts_[id].to_tensor();
    if (tensor.data() == nullptr || !is_arithmetic(tensor.type())) return {};
    std::set<double> values;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const auto value = read_element<double>(tensor.type(), tensor.data(), i);
      if (std::isnormal(value)) values.insert(value);
      if (values.size() > most_distinct_values) return {};
    }
    return values;
  }

  /// The closer a constant lies to a sum over a size, the less it has to resemble that.
  std::optional<Dim> size_behind(const Factor& factor, const Node& node) const {
    const Neighbourhood around = neighbourhood_of(node);
    for (const Dims* sizes : {&around.summed, &around.averaged}) {
      for (const Dim& size : *sizes) {
        if (!node.is("Pow") && factor.is_from(trace_.number(size).value())) return size;
      }
    }
    if (std::ranges::any_of(around.expected, [&](double number) { return factor.is(number); }))
      return std::nullopt;
    // An area of 48 does not tell whether the height was 6 or 8.
    if (!is_trace_known_ && !around.summed.empty() && factor.is_count()) return around.summed[0];
    if (factor.is_commonplace()) return std::nullopt;
    for (const auto& [number, size] : reduced_) {
      if (factor.is_from(number)) return size;
    }
    for (const auto& [number, size] : sizes_) {
      if (factor.is_plainly_from(number)) return size;
    }
    return std::nullopt;
  }

  Neighbourhood neighbourhood_of(const Node& centre) const {
    Neighbourhood around;
    std::vector<std::pair<const Node*, int>> pending = {{&centre, 0}};
    std::set<const Node*> seen = {&centre, nullptr};
    for (size_t next = 0; next < pending.size(); ++next) {
      const auto [node, distance] = pending[next];
      if (is_understood(*node)) note_neighbour(*node, around);
      if (distance > nearby || !passes_values_on(*node)) continue;
      const auto visit = [&](const Node* other) {
        if (seen.insert(other).second) pending.emplace_back(other, distance + 1);
      };
      for (const ValueId id : node->inputs)
        visit(id != no_value ? trial_.history().producer(id) : nullptr);
      for (auto [reader, end] = readers_.equal_range(node->output(0)); reader != end; ++reader)
        visit(reader->second);
    }
    return around;
  }

  void note_neighbour(const Node& node, Neighbourhood& around) const {
    const Dim reduced = reduced_size(node, facts_);
    if (trace_.number(reduced))
      (node.is("ReduceMean") ? around.averaged : around.summed).push_back(reduced);
    if (node.is("Clip")) around.expected.push_back(6);  // As in Relu6 and HardSwish.

    // Attention divides by the root of a head's size, and an embedding multiplies by that of its
    // own.
    const bool attends = node.is("MatMul") && model_.constant(node.input(1)) == nullptr;
    const bool embeds = node.is("Gather") && model_.constant(node.input(0)) != nullptr;
    const Dim fixed = embeds ? shape_of(node.input(0)).back() : reduced;
    if (!fixed.is_number()) return;
    const auto size = static_cast<double>(fixed.number());
    if (attends || embeds)
      around.expected.insert(around.expected.end(), {std::sqrt(size), std::pow(size, 0.25)});
    if (node.op.starts_with("Reduce"))
      around.expected.insert(around.expected.end(), {size, size - 1});
  }

  const Trial& trial_;
  const Inference& facts_;
  const Model& model_;
  const Trace& trace_;
  bool is_trace_known_;
  /// Those that matter, and whose shapes are known.
  std::vector<const Node*> nodes_;
  std::multimap<ValueId, const Node*> readers_;
  /// The freed sizes, and those of them that some node reduces, by the numbers that they were.
  std::map<int64_t, Dim> sizes_;
  std::map<int64_t, Dim> reduced_;
  std::set<std::string> seen_shapes_;
};

}  // namespace

Dim reduced_size(const Node& node, const Inference& facts) {
  const Dims data =
      node.input(0) != no_value ? facts[node.input(0)].shape.value_or(Dims{}) : Dims{};
  if (node.is("MatMul")) return data.back();
  const bool has_known_axes = node.input(1) == no_value || facts[node.input(1)].has_known_values();
  if (!node.op.starts_with("Reduce") || is_any_of(node, {"ReduceMax", "ReduceMin"}) ||
      !has_known_axes)
    return 1;
  const std::vector<bool> axes = reduced_axes(NodeView(node, facts.inputs_of(node)));
  Dim size = 1;
  for (size_t axis = 0; axis < data.size(); ++axis) size = size * (axes[axis] ? data[axis] : 1);
  return size;
}

std::vector<Problem> find_frozen_values(const Trial& trial, bool is_trace_known) {
  if (trial.hypothesis().trace.sizes.empty()) return {};
  return Inspection(trial, is_trace_known).problems();
}

}  // namespace onnxrun
