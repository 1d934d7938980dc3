#include "shape/repair/apply.h"

#include <algorithm>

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

  std::string range(const Dims& shape) {
    const Dim count = product(shape);
    const std::string zero = file_.add_constant(hint_, {0}, {});
    const std::string limit = file_.add_node(node_, hint_, "Gather", {compute(count), zero});
    const std::string range =
        file_.add_node(node_, hint_, "Range", {zero, limit, file_.add_constant(hint_, {1}, {})});
    Shape target;
    for (const Dim& size : shape) target.push_back(size == count ? -1 : 1);
    return file_.add_node(node_, hint_, "Reshape", {range, list(target)});
  }

  /// The first slice of an input along each of the axes.
  std::string collapse(size_t input, const std::vector<size_t>& axes) {
    std::string tensor = model_.name(node_.input(input));
    for (const size_t axis : axes)
      tensor = file_.add_node(node_, hint_, "Gather", {tensor, list({0})}, along(axis));
    return tensor;
  }

  std::string repeat(const Edit& edit) {
    std::vector<std::string> sizes;
    for (const Dim& size : edit.entries) sizes.push_back(compute(size));
    return file_.add_node(node_, hint_, "Expand",
                          {collapse(edit.input, edit.collapsed),
                           file_.add_node(node_, hint_, "Concat", sizes, along(0))});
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
    return file_.add_node(node_, hint_, "Concat", parts, along(0));
  }

 private:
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
      return pick(file_.add_node(node_, hint_, "Shape", {model_.name(at->value)}), at->axis);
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
      result = file_.add_node(node_, hint_, operators.at(static_cast<size_t>(operation->kind)),
                              {result, compute(operand)});
    }
    return result;
  }

  std::string list(const Shape& values) {
    return file_.add_constant(hint_, values, {std::ssize(values)});
  }

  std::string pick(const std::string& sizes, size_t index) {
    return file_.add_node(node_, hint_, "Gather", {sizes, list({static_cast<int64_t>(index)})});
  }

  /// An axis of that size in a tensor that exists by the time the node runs.
  std::optional<TensorAxis> find_axis(const Dim& size) const {
    std::vector<ValueId> tensors = {node_.input(0)};
    std::ranges::copy(model_.graph.inputs, std::back_inserter(tensors));
    collect_earlier(model_.graph, tensors);
    for (const ValueId id : tensors) {
      if (id == no_value || model_.values[id].is_hidden) continue;
      const Fact& fact = trial_.facts()[id];
      if (!fact.shape || fact.type == DType::sequence || fact.is_optional) continue;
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
  std::vector<Change> changes;
  for (const Site* site : trial.changes()) {
    const Node& node = *site->node;
    const Edit& edit = site->edit();
    if (edit.kind == Edit::Kind::perm) {
      Attributes attributes;
      attributes.set("perm", numbers(edit.entries));
      file.set_attributes(node, attributes);
    } else {
      InputBuilder builder(trial, node, file);
      if (edit.replaces_constant()) {
        file.set_input(
            node, edit.input,
            edit.kind == Edit::Kind::range ? builder.range(edit.entries) : builder.repeat(edit));
      } else {
        file.set_input(node, edit.input, builder.size_list(edit.entries));
        if (!edit.collapsed.empty()) file.set_input(node, 0, builder.collapse(0, edit.collapsed));
      }
    }
    changes.push_back(
        {node.name,
         format("{}: {}", describe(node, trial.history().model()), trial.describe_change(*site)),
         edit.reason});
  }
  return changes;
}

}  // namespace onnxrun
