#include "graph/onnx/parts.h"

#include <algorithm>
#include <span>

#include "graph/core/text.h"

namespace onnxrun {

Parts::Settings Parts::given(std::initializer_list<std::string_view> names) const {
  Settings settings;
  for (const std::string_view name : names) {
    if (const auto* entry = given().given(name)) settings.emplace_back(name, *entry);
  }
  return settings;
}

Node& Parts::add_node(std::string_view op, std::vector<ValueId> inputs,
                      std::vector<ValueId> outputs, const Settings& settings) {
  Node node = Node::of(op);
  node.name = whole_.name;
  node.origin = new_origin_(whole_.origin);
  node.is_inlined = true;
  node.part_of = whole_.part_of.empty() ? whole_.op : whole_.part_of;
  node.inputs = std::move(inputs);
  node.outputs = std::move(outputs);
  drop_omitted_tail(node);
  for (const auto& [name, entry] : settings) node.attributes.set(name, entry);
  return nodes_.emplace_back(std::move(node));
}

ValueId Parts::add(std::string_view op, std::vector<ValueId> inputs, const Settings& settings) {
  return add_node(op, std::move(inputs), {new_value(op.substr(op.rfind('.') + 1))}, settings)
      .output(0);
}

ValueId Parts::new_value(std::string_view what, std::optional<Tensor> constant) {
  const ValueId id = model_.add_value(
      format("{}/{}", whole_.name.empty() ? whole_.op : whole_.name, what), std::move(constant));
  model_.values[id].is_hidden = true;
  return id;
}

ValueId Parts::integers(const std::vector<int64_t>& values) {
  return constant(Tensor::of({std::ssize(values)}, values));
}

ValueId Parts::integer(int64_t value) { return constant(Tensor::of<int64_t>({}, {value})); }

ValueId Parts::number(float value, ValueId like) {
  return add("CastLike", {constant(Tensor::of<float>({}, {value})), like});
}

ValueId Parts::cast(ValueId x, DType type) {
  return add("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
}

ValueId Parts::shaped_like(ValueId x, ValueId like) {
  return add("Reshape", {x, add("Shape", {like})}, {{"allowzero", int64_t{1}}});
}

void Parts::give(size_t output, ValueId id) {
  if (whole_.output(output) != no_value) add_node("Identity", {id}, {whole_.output(output)});
}

void Parts::refuse_other_outputs() {
  for (size_t i = 0; i < whole_.outputs.size(); ++i) {
    const ValueId id = whole_.outputs[i];
    const auto makes_it = [&](const Node& node) {
      return std::ranges::count(node.outputs, id) > 0;
    };
    if (id == no_value || std::ranges::any_of(std::span(nodes_).subspan(first_), makes_it))
      continue;
    add_node(format("output {} of {}", i, whole_.op), whole_.inputs, {id}).domain = whole_.domain;
    nodes_.back().opset = whole_.opset;
    nodes_.back().part_of.clear();
  }
}

}  // namespace onnxrun
