#include "shape/conform/mending.h"

#include <algorithm>

#include "graph/core/types.h"
#include "shape/infer/input_facts.h"
#include "shape/rules/rule.h"

namespace onnxrun {

Fact Mending::fact(size_t input) const {
  return node.input(input) != no_value ? facts_[node.input(input)] : Fact{};
}

DType Mending::type(size_t input) const {
  return node.input(input) != no_value ? facts_[node.input(input)].type : DType::undefined;
}

std::optional<size_t> Mending::rank(size_t input) const {
  const std::optional<Dims> shape = fact(input).shape;
  return shape ? std::optional(shape->size()) : std::nullopt;
}

std::vector<size_t> Mending::arithmetic_inputs() const {
  if (!node.domain.empty() || node.schema == nullptr) return {};
  std::vector<size_t> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_arithmetic(type(i))) inputs.push_back(i);
  }
  return inputs;
}

DType Mending::declared_type() const {
  return node.output(0) != no_value ? model_.values[node.output(0)].declared.type
                                    : DType::undefined;
}

ValueId Mending::add(std::string_view op, std::vector<ValueId> inputs, const Settings& settings) {
  Node& added = added_.emplace_back(Node::of(op, opset_));
  added.inputs = std::move(inputs);
  added.outputs = {model_.add_value(std::string(op))};
  for (const auto& [name, value] : settings) added.attributes.set(name, value);
  Fact result;
  try {
    if (const auto given = facts_.inputs_of(added); are_typed(given))
      apply_rule(added, given, {&result, 1});
  } catch (const Fault&) {
    result = {};  // The next pass looks at the new node.
  }
  facts_.set(added.outputs[0], std::move(result));
  return added.outputs[0];
}

ValueId Mending::add(Tensor constant) {
  const Fact known = Fact::of(constant);
  const ValueId id = constants_.emplace_back(model_.add_value("constant", std::move(constant)));
  facts_.set(id, known);
  return id;
}

ValueId Mending::scalar(double value, DType of_type) {
  Tensor tensor(of_type, {});
  write_element(of_type, tensor.mutable_data(), 0, value);
  return add(std::move(tensor));
}

ValueId Mending::cast(ValueId id, DType to) {
  return facts_[id].type == to ? id : add("Cast", {id}, {{"to", static_cast<int64_t>(to)}});
}

void Mending::set_input(size_t input, ValueId id) {
  node.inputs.resize(std::max(node.inputs.size(), input + 1), no_value);
  node.inputs[input] = id;
}

void Mending::become(std::string_view op, std::vector<ValueId> inputs, const Settings& settings) {
  node.attributes = {};
  node.set_operator(op, opset_);
  node.inputs = std::move(inputs);
  for (const auto& [name, value] : settings) node.attributes.set(name, value);
}

void Mending::move_to(int64_t opset) { node.set_operator(node.qualified_op(), opset_ = opset); }

Breach& Mending::report(std::string complaint, std::string remedy) {
  Breach& breach = breaches.emplace_back(describe(original_, model_), std::move(complaint),
                                         std::move(remedy), node.name);
  for (const ValueId id : original_.inputs) {
    if (id != no_value) breach.tensors.push_back(model_.name(id));
  }
  return breach;
}

void Mending::write(ModelFile& file) const {
  const std::string hint =
      !node.name.empty() || node.output(0) == no_value ? node.name : model_.name(node.output(0));
  std::map<ValueId, std::string> names = {{no_value, ""}};
  const auto inputs_of = [&](const Node& reader) {
    std::vector<std::string> inputs;
    inputs.reserve(reader.inputs.size());
    for (const ValueId id : reader.inputs)
      inputs.push_back(names.contains(id) ? names[id] : model_.name(id));
    return inputs;
  };
  for (const ValueId id : constants_)
    names[id] = file.add_constant(hint + "/constant", *model_.constant(id));
  for (const Node& added : added_)
    names[added.outputs[0]] =
        file.add_node(node, hint, added.op, inputs_of(added), added.attributes);
  file.rewrite(node, inputs_of(node));
}

MendingPass::MendingPass(Model model, int64_t opset, const Mender& mender)
    : model_(std::move(model)),
      live_(live_nodes(model_.graph)),
      facts_(model_, any_inputs(model_).facts) {
  facts_.run([&](const Node& node, Reach reach) { return visit(node, reach, opset, mender); });
}

std::optional<Node> MendingPass::visit(const Node& node, Reach reach, int64_t opset,
                                       const Mender& mender) {
  // Import has made it of a compound operator.
  if (node.is_inlined && node.opset == newest_opset) return std::nullopt;
  // A Loop's body comes by more than once, and the last time has the facts that hold.
  mendings_.erase(node.origin);
  Mending mending(model_, facts_, node, opset);
  try {
    mender(mending);
  } catch (const Fault&) {
    return std::nullopt;  // The node is malformed, which inference reports.
  }
  if (mending.breaches.empty()) return std::nullopt;

  const bool is_failing = fails(node);
  const bool is_met = live_.contains(&node) && (reach == Reach::always || node.schema == nullptr);
  for (Breach& breach : mending.breaches) {
    if (node.is_inlined) breach.remedy.clear();
    breach.stops_every_run |= is_failing && is_met && !breach.remedy.empty();
  }
  const Node& mended = mendings_.emplace(node.origin, std::move(mending)).first->second.node;
  return node.is_inlined ? std::nullopt : std::optional(mended);
}

bool MendingPass::fails(const Node& node) const try {
  check_inputs(node);
  std::vector<Fact> outputs(node.outputs.size());
  if (const auto inputs = facts_.inputs_of(node); are_typed(inputs))
    apply_rule(node, inputs, outputs);
  return false;
} catch (const Fault&) {
  return true;
}

std::vector<Breach> MendingPass::breaches() const {
  std::vector<Breach> all;
  for (const auto& [origin, mending] : mendings_)
    std::ranges::copy(mending.breaches, std::back_inserter(all));
  return all;
}

void MendingPass::write(ModelFile& file) const {
  for (const auto& [origin, mending] : mendings_) {
    if (std::ranges::any_of(mending.breaches, &Breach::is_mended)) mending.write(file);
  }
}

}  // namespace onnxrun
