#include "shape/repair/apply.h"

#include <algorithm>

#include "graph/core/types.h"
#include "shape/search/tables.h"

namespace onnxrun {
namespace {

/// Builds the tensor that takes the place of one of a node's inputs.
class InputBuilder {
 public:
  InputBuilder(const Trial& trial, const Node& node, ModelFile& file)
      : trial_(trial),
        model_(trial.history().model()),
        node_(node),
        file_(file),
        hint_((node.name.empty() ? model_.name(node.output(0)) : node.name) + "/sizes") {}

  /// The constant that an edit replaces, at the sizes of each run.
  std::string table(const Edit& edit) {
    const Tensor& constant = *model_.constant(node_.input(edit.input));
    const size_t rank = edit.entries.size();
    if (edit.kind == Edit::Kind::triangle) {
      const std::string rows = range(edit.entries, rank - 2);
      const std::string side = add("Sign", {add("Sub", {range(edit.entries, rank - 1), rows})});
      return add("Gather", {file_.add_constant(hint_, triangle_values(constant).value()),
                            add("Add", {side, scalar(1)})});
    }
    if (edit.kind == Edit::Kind::range) {
      const size_t axis =
          std::ranges::find(edit.entries, product(edit.entries)) - edit.entries.begin();
      return range(edit.entries, axis, constant.type());
    }
    std::string table = add(
        "Expand",
        {collapse(model_.name(node_.input(edit.input)), edit.collapsed), computed(edit.entries)});
    for (const size_t axis : edit.collapsed) {
      if (repeats_along(constant, axis)) continue;
      const std::string steps =
          collapse(file_.add_constant(hint_, steps_along(constant, axis).value()), edit.collapsed);
      table = add("Add", {table, add("Mul", {range(edit.entries, axis, constant.type()), steps})});
    }
    return table;
  }

  /// The first slice of a tensor along each of the axes.
  std::string collapse(std::string tensor, const std::vector<size_t>& axes) {
    for (const size_t axis : axes) tensor = add("Gather", {tensor, list({0})}, along(axis));
    return tensor;
  }

  std::string computed(const Dims& sizes) {
    if (are_numbers(sizes)) return list(numbers(sizes));
    std::vector<std::string> parts;
    for (const Dim& size : sizes) parts.push_back(compute(size));
    return add("Concat", parts, along(0));
  }

  std::string size_list(Dims entries) {
    if (node_.is("Reshape")) abbreviate(entries);
    if (are_numbers(entries)) return list(numbers(entries));
    const Dims written = written_entries(node_, trial_.facts()).value();
    std::vector<std::string> parts;
    for (size_t i = 0; i < entries.size(); ++i) {
      const bool is_kept = entries[i] == written[i] && !entries[i].is_number();
      parts.push_back(is_kept ? pick(model_.name(node_.input(size_list_input(node_).value())), i)
                              : compute(entries[i]));
    }
    return add("Concat", parts, along(0));
  }

 private:
  std::string add(std::string_view op, const std::vector<std::string>& inputs,
                  const Attributes& attributes = {}) {
    return file_.add_node(node_, hint_, op, inputs, attributes);
  }

  /// 0, 1, 2... along one axis of that shape. The other axes have size 1.
  std::string range(const Dims& shape, size_t axis, DType type = DType::int64) {
    const std::string limit = add("Gather", {compute(shape[axis]), scalar(0)});
    Shape target(shape.size(), 1);
    target[axis] = -1;
    const std::string range =
        add("Reshape", {add("Range", {scalar(0), limit, scalar(1)}), list(target)});
    Attributes to;
    to.set("to", static_cast<int64_t>(type));
    return type == DType::int64 ? range : add("Cast", {range}, to);
  }

  static Attributes along(size_t axis) {
    Attributes attributes;
    attributes.set("axis", static_cast<int64_t>(axis));
    return attributes;
  }

  /// A constant with 0 and -1 in it is easier on other tools than a computed target.
  void abbreviate(Dims& entries) const {
    const Dims& data = trial_.facts()[node_.input(0)].shape.value();
    const Dims written = written_entries(node_, trial_.facts()).value();
    const bool zero_copies = !node_.attributes.flag("allowzero");
    for (size_t axis = 0; zero_copies && axis < std::min(data.size(), entries.size()); ++axis) {
      if (entries[axis] == data[axis] && (!data[axis].is_number() || written[axis] == 0))
        entries[axis] = 0;
    }
    const auto is_open = [](const Dim& entry) { return !entry.is_number() || entry == -1; };
    if (std::ranges::count_if(entries, is_open) == 1) *std::ranges::find_if(entries, is_open) = -1;
  }

  /// A tensor of shape [1] with the value of `size`.
  std::string compute(const Dim& size) {
    if (size.is_number()) return list({size.number()});
    if (const auto at = find_axis(size)) {
      return pick(add("Shape", {model_.name(at->value)}), at->axis);
    }
    const auto operation = decompose(size);
    if (!operation)
      throw Error(
          ErrorKind::shape,
          format("no repair fits: {} needs a size that no tensor has", describe(node_, model_)),
          node_.name);
    constexpr std::array operators = {"Add", "Mul", "Div", "Min", "Max", "Max"};
    std::string result = compute(operation->operands[0]);
    for (const Dim& operand : std::span(operation->operands).subspan(1)) {
      result = add(operators.at(static_cast<size_t>(operation->kind)), {result, compute(operand)});
    }
    return result;
  }

  std::string list(const Shape& values) {
    return file_.add_constant(hint_, Tensor::of({std::ssize(values)}, values));
  }

  std::string scalar(int64_t value) {
    return file_.add_constant(hint_, Tensor::of<int64_t>({}, {value}));
  }

  std::string pick(const std::string& sizes, size_t index) {
    return add("Gather", {sizes, list({static_cast<int64_t>(index)})});
  }

  /// An axis of that size in a tensor that exists by the time the node runs.
  std::optional<TensorAxis> find_axis(const Dim& size) const {
    std::vector<ValueId> tensors = {node_.input(0)};
    std::ranges::copy(model_.graph.inputs, std::back_inserter(tensors));
    collect_earlier(model_.graph, tensors);
    for (const ValueId id : tensors) {
      if (id == no_value || model_.values[id].is_hidden) continue;
      const Fact& fact = trial_.facts()[id];
      if (!fact.shape || holds_tensors(fact.type) || fact.is_optional) continue;
      const Dims& shape = *fact.shape;
      if (const auto found = std::ranges::find(shape, size); found != shape.end()) {
        return TensorAxis{id, static_cast<size_t>(found - shape.begin())};
      }
    }
    return std::nullopt;
  }

  /// Returns whether the node is in this graph. If not, it leaves `tensors` as they were.
  bool collect_earlier(const Graph& graph, std::vector<ValueId>& tensors) const {
    const size_t before = tensors.size();
    for (const Node& node : graph.nodes) {
      const auto holds_node = [&](const Graph& subgraph) {
        return collect_earlier(subgraph, tensors);
      };
      if (&node == &node_ || std::ranges::any_of(node.subgraphs, holds_node)) return true;
      std::ranges::copy(node.outputs, std::back_inserter(tensors));
    }
    tensors.resize(before);
    return false;
  }

  const Trial& trial_;
  const Model& model_;
  const Node& node_;
  ModelFile& file_;
  std::string hint_;
};

}  // namespace

std::vector<Change> apply_edits(const Trial& trial, ModelFile& file) {
  const Model& model = trial.history().model();
  std::vector<Change> changes;
  for (const Site* site : trial.changes()) {
    const Node& node = *site->node;
    const Edit& edit = site->edit();
    InputBuilder builder(trial, node, file);
    if (edit.kind == Edit::Kind::perm || edit.kind == Edit::Kind::rewrite) {
      std::vector<std::string> inputs;
      for (const ValueId id : node.inputs) inputs.push_back(id != no_value ? model.name(id) : "");
      file.rewrite(trial.facts().as_judged(node), inputs);
    } else if (edit.replaces_constant()) {
      file.set_input(node, edit.input, builder.table(edit));
    } else {
      file.set_input(node, edit.input, builder.size_list(edit.entries));
      if (!edit.starts.empty()) file.set_input(node, 1, builder.computed(edit.starts));
      if (!edit.collapsed.empty())
        file.set_input(node, 0, builder.collapse(model.name(node.input(0)), edit.collapsed));
    }
    changes.push_back({node.name,
                       format("{}: {}", describe(node, model), trial.describe_change(*site)),
                       edit.reason});
  }
  return changes;
}

}  // namespace onnxrun
