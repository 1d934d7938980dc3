#include "shape/repair/frozen_values.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/types.h"
#include "shape/geometry.h"

namespace onnxrun {
namespace {

/// A constant with more different values is a weight.
constexpr size_t most_distinct_values = 4;
/// How many nodes may lie between a sum and the constant that scales it.
constexpr int nearby = 3;

bool is_any_of(const Node& node, std::initializer_list<std::string_view> operators) {
  return node.domain.empty() && std::ranges::count(operators, node.op) > 0;
}

bool combines_numbers(const Node& node) {
  return is_any_of(node, {"Add", "Clip", "Div", "Equal", "Greater", "GreaterOrEqual", "Less",
                          "LessOrEqual", "Max", "Min", "Mod", "Mul", "Reciprocal", "Sub"});
}

bool passes_values_on(const Node& node) {
  return combines_numbers(node) ||
         is_any_of(node, {"Abs", "Cast", "Flatten", "Identity", "Log", "Neg", "Pow", "Reshape",
                          "Sqrt", "Squeeze", "Transpose", "Unsqueeze"});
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

  /// As in a mean, a variance, an orthonormal transform or coordinates from -1 to 1.
  bool is_made_from(int64_t size) const {
    const auto n = static_cast<double>(size);
    return is(n) || is(n - 1) || is(std::sqrt(n)) || (size > 1 && is(n / (n - 1))) ||
           is((n - 1) / 2);
  }

  /// Activations and the scaling of pixels use these, whatever the sizes are.
  bool is_commonplace() const { return magnitude_ <= 3 || is(6) || is(127.5) || is(255); }

 private:
  double magnitude_;
  double tolerance_;
};

class Inspection {
 public:
  Inspection(const Trial& trial, bool is_trace_known)
      : trial_(trial),
        facts_(trial.facts()),
        model_(trial.history().model()),
        trace_(trial.hypothesis().trace),
        is_trace_known_(is_trace_known),
        live_(live_nodes(model_.graph)) {
    for_each_graph(model_.graph, [&](const Graph& graph) {
      for (const Node& node : graph.nodes) {
        for (const ValueId id : node.inputs) readers_.emplace(id, &node);
      }
    });
    for (ValueId id = 0; id < std::ssize(model_.values); ++id) note_sizes(shape_of(id));
  }

  std::vector<Problem> run() && {
    for_each_graph(model_.graph, [&](const Graph& graph) {
      for (const Node& node : graph.nodes) {
        try {
          if (live_.contains(&node) && is_understood(node)) inspect(node);
        } catch (const Undetermined&) {
          continue;  // Its axes depend on data, so nothing ties its constants to a size.
        }
      }
    });
    return std::move(problems_);
  }

 private:
  /// What lies around a node, as far as values pass on unchanged in kind.
  struct Neighbourhood {
    Dims summed;
    Dims averaged;
    std::set<int64_t> fixed_sizes;
  };

  Dims shape_of(ValueId id) const {
    return id != no_value ? facts_[id].shape.value_or(Dims{}) : Dims{};
  }

  bool is_understood(const Node& node) const {
    return node.output(0) != no_value && facts_[node.output(0)].shape;
  }

  /// The number that a size was in the traced run, if the trial frees it.
  std::optional<int64_t> traced(const Dim& size) const {
    return trace_.affects(size) ? evaluate(size, trace_.sizes) : std::nullopt;
  }

  /// Axes, and areas and volumes of neighbouring ones. Only a sum over the batch counts with that.
  void note_sizes(const Dims& shape) {
    const auto is_beyond_batch = [&](const Dim& symbol) {
      return trial_.inputs().find(to_string(symbol))->axis > 0;
    };
    if (!seen_shapes_.insert(to_string(shape)).second) return;
    for (size_t length = 1; length <= shape.size(); ++length) {
      for (size_t first = 0; first + length <= shape.size(); ++first) {
        const Dim size = product(shape, first, first + length);
        const auto number = size.is_closed() ? traced(size) : std::nullopt;
        if (number && std::ranges::any_of(size.symbols(), is_beyond_batch))
          sizes_.try_emplace(*number, size);
      }
    }
  }

  void inspect(const Node& node) {
    const Node& edited = facts_.as_judged(node);
    const std::vector<const Fact*> inputs = facts_.inputs_of(edited);
    const NodeView view(edited, inputs);
    if (combines_numbers(node)) inspect_operands(node);
    if (node.is("Gather"))
      inspect_positions(node, "index", view.integers(1), view.size({0, view.axis(0)}));
    if (node.is("TopK") && view.has_input(1))
      inspect_extent(node, "k", view.integer(1), view.size({0, view.axis(-1)}));
    if (node.is("Slice")) inspect_slice(node, view);
    if (!is_any_of(node, {"AveragePool", "LpPool", "MaxPool"})) return;
    for (size_t axis = 2; const WindowAxis& window : pool_window(view)) {
      if (window.pad_begin == 0)
        inspect_extent(node, "kernel", window.kernel, view.size({0, axis}));
      ++axis;
    }
  }

  void inspect_slice(const Node& node, const NodeView& view) {
    const auto axes = view.axes(3, view.rank(0));
    const Dims starts = view.list("starts", 1).value();
    const Dims ends = view.list("ends", 2).value();
    for (size_t i = 0; i < starts.size(); ++i) {
      const Dim& size = view.size({0, axes ? axes->at(i) : i});
      inspect_positions(node, "start", {starts[i]}, size);
      inspect_positions(node, "end", {ends.at(i)}, size);
    }
  }

  /// One in the second half of an axis was most likely counted from its end, or from its middle.
  void inspect_positions(const Node& node, std::string_view role, const Dims& positions,
                         const Dim& size) {
    const auto number = traced(size);
    for (const Dim& position : positions) {
      if (!number || !position.is_number()) continue;
      if (position.number() >= std::max<int64_t>(*number / 2, 1) && position.number() <= *number)
        return report(node, format("the {} {}", role, position), size);
    }
  }

  void inspect_extent(const Node& node, std::string_view role, const Dim& extent, const Dim& size) {
    const auto number = traced(size);
    if (number > 1 && extent == *number) report(node, format("the {} {}", role, extent), size);
  }

  void inspect_operands(const Node& node) {
    // Arithmetic on the sizes themselves is how a sound export follows them.
    const Fact& result = facts_[node.output(0)];
    if (result.values && !result.has_known_values()) return;
    for (const ValueId id : node.inputs) {
      for (const double value : distinct_values(id)) {
        if (const auto size = size_behind(Factor(value, facts_[id].type), node))
          return report(node, format("the constant {:g}", value), *size);
      }
    }
  }

  std::set<double> distinct_values(ValueId id) const {
    if (id == no_value) return {};
    const Tensor* constant = model_.constant(id);
    if (constant == nullptr && !facts_[id].has_known_values()) return {};
    const Tensor tensor = constant != nullptr ? *constant : facts_[id].to_tensor();
    if (tensor.data() == nullptr || !is_arithmetic(tensor.type())) return {};
    std::set<double> values;
    for (int64_t i = 0; i < std::min(tensor.size(), largest_shape_constant); ++i) {
      const auto value = read_element<double>(tensor.type(), tensor.data(), i);
      if (std::isnormal(value)) values.insert(value);
      if (values.size() > most_distinct_values) return {};
    }
    return values;
  }

  std::optional<Dim> size_behind(const Factor& factor, const Node& node) const {
    const Neighbourhood around = neighbourhood_of(node);
    for (const Dims* sizes : {&around.summed, &around.averaged}) {
      for (const Dim& size : *sizes) {
        if (factor.is_made_from(traced(size).value())) return size;
      }
    }
    // Attention and embeddings scale by the root of a fixed size.
    const auto explains_it = [&](int64_t fixed) {
      return factor.is(fixed) || factor.is(std::sqrt(fixed)) || factor.is(std::pow(fixed, 0.25));
    };
    if (std::ranges::any_of(around.fixed_sizes, explains_it)) return std::nullopt;
    // An area of 48 does not tell whether the height was 6 or 8.
    if (!is_trace_known_ && !around.summed.empty() && factor.is_count()) return around.summed[0];
    if (factor.is_commonplace()) return std::nullopt;
    for (const auto& [number, size] : sizes_) {
      if (factor.is_made_from(number)) return size;
    }
    return std::nullopt;
  }

  Neighbourhood neighbourhood_of(const Node& centre) const {
    Neighbourhood around;
    std::vector<std::pair<const Node*, int>> pending = {{&centre, 0}};
    std::set<const Node*> seen = {&centre, nullptr};
    for (size_t next = 0; next < pending.size(); ++next) {
      const auto [node, distance] = pending[next];
      note_neighbour(*node, around);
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
    const Dims data = shape_of(node.input(0));
    const Dims result = shape_of(node.output(0));
    for (const Dims* shape : {&data, &result}) {
      for (const Dim& size : *shape) {
        if (size.is_number()) around.fixed_sizes.insert(size.number());
      }
    }
    if (data.empty() || !is_understood(node)) return;
    Dim reduced = node.is("MatMul") ? data.back() : 1;
    if (node.op.starts_with("Reduce") && !is_any_of(node, {"ReduceMax", "ReduceMin"})) {
      const std::vector<bool> axes = reduced_axes(NodeView(node, facts_.inputs_of(node)));
      for (size_t axis = 0; axis < data.size(); ++axis)
        reduced = reduced * (axes[axis] ? data[axis] : 1);
    }
    if (traced(reduced))
      (node.is("ReduceMean") ? around.averaged : around.summed).push_back(reduced);
  }

  void report(const Node& node, const std::string& constant, const Dim& size) {
    if (!reported_.insert(&node).second) return;
    problems_.push_back(
        {.message =
             format("{} has {}, which looks as if it came from {} in the traced run",
                    describe(node, model_), constant, size) +
             detail_line("note",
                         "with that size freed, the model would run and give wrong numbers") +
             detail_line(
                 "help",
                 "export it again with that axis dynamic, or at another size if this is chance"),
         .node = node.name});
  }

  const Trial& trial_;
  const Inference& facts_;
  const Model& model_;
  const Trace& trace_;
  bool is_trace_known_;
  std::unordered_set<const Node*> live_;
  std::multimap<ValueId, const Node*> readers_;
  /// The freed sizes, by the numbers that they were.
  std::map<int64_t, Dim> sizes_;
  std::set<std::string> seen_shapes_;
  std::set<const Node*> reported_;
  std::vector<Problem> problems_;
};

}  // namespace

std::vector<Problem> find_frozen_values(const Trial& trial, bool is_trace_known) {
  if (trial.hypothesis().trace.sizes.empty()) return {};
  return Inspection(trial, is_trace_known).run();
}

}  // namespace onnxrun
