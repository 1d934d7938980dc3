#include "graph/ir/ir.h"

#include <algorithm>
#include <array>

#include "graph/core/fault.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {

std::string to_string(const Declaration& declared) {
  std::string type =
      describe_container(declared.is_sequence, declared.is_optional) + to_string(declared.type);
  if (!declared.shape) return type;
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *declared.shape) {
    sizes.push_back(size ? std::to_string(*size) : escape(name.empty() ? "?" : name));
  }
  return format("{}[{}]", type, join(sizes, ", "));
}

std::string describe_container(bool is_sequence, bool is_optional) {
  return format("{}{}", is_optional ? "optional " : "", is_sequence ? "sequence of " : "");
}

void Attributes::set(std::string_view name, Entry entry) {
  std::erase_if(entries_, [&](const auto& old) { return old.first == name; });
  entries_.emplace_back(name, std::move(entry));
}

bool Attributes::are_same_as(const Attributes& other) const {
  return entries_.size() == other.entries_.size() &&
         std::ranges::all_of(entries_, [&](const auto& entry) {
           const Entry* theirs = other.lookup(entry.first);
           return std::visit(
               [&]<class T>(const T& value) {
                 if constexpr (std::is_same_v<T, Tensor>) {
                   return false;
                 } else {
                   return std::get_if<T>(theirs) != nullptr && std::get<T>(*theirs) == value;
                 }
               },
               entry.second);
         });
}

const Attributes::Entry* Attributes::lookup(std::string_view name) const {
  for (const auto& [key, entry] : entries_) {
    if (key == name) return &entry;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  const auto* value = find<int64_t>(name);
  return value != nullptr ? *value : fallback;
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

float Attributes::real(std::string_view name, float fallback) const {
  const auto* value = find<float>(name);
  return value != nullptr ? *value : fallback;
}

std::string_view Attributes::text(std::string_view name, std::string_view fallback) const {
  const auto* value = find<std::string>(name);
  return value != nullptr ? *value : fallback;
}

int64_t Attributes::positive(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = fallback ? integer(name, *fallback) : required<int64_t>(name);
  if (value < 1)
    throw Fault::malformed(format("has {} {}, but that must be 1 or more", name, value));
  return value;
}

DType Attributes::element_type(std::string_view name, std::optional<DType> fallback) const {
  const int64_t code = fallback ? integer(name, 0) : required<int64_t>(name);
  if (code == 0 && fallback) return *fallback;
  const DType type = dtype_from_onnx(code);
  if (type == DType::undefined)
    throw Fault::malformed(format("has the unknown type {} in attribute {}", code, quote(name)));
  return type;
}

std::string_view Attributes::choice(std::string_view name,
                                    std::initializer_list<std::string_view> options) const {
  const std::string_view value = text(name, *options.begin());
  if (std::ranges::count(options, value) > 0) return value;
  Fault fault = Fault::malformed(format("has the unknown {} {}", name, quote(value)));
  fault.help = "it knows " + enumerate({options.begin(), options.end()});
  throw fault;
}

void Attributes::wrong_type(std::string_view name, const Entry& wanted) {
  constexpr std::array kinds = {
      "an integer",       "a float",           "a string", "a list of integers",
      "a list of floats", "a list of strings", "a tensor", "a type"};
  static_assert(kinds.size() == std::variant_size_v<Entry>);
  throw Fault::malformed(format("needs attribute {} to be {}", quote(name), kinds[wanted.index()]));
}

void Attributes::missing(std::string_view name) {
  throw Fault::malformed(format("lacks attribute {}", quote(name)));
}

Node Node::of(std::string_view qualified_op) {
  const size_t dot = qualified_op.rfind('.');
  return {.op = std::string(qualified_op.substr(dot + 1)),
          .domain = std::string(qualified_op.substr(0, dot == std::string_view::npos ? 0 : dot)),
          .opset = newest_opset};
}

size_t Node::subgraph_index(std::string_view role) const {
  const auto found = std::ranges::find(subgraphs, role, &Graph::role);
  if (found == subgraphs.end()) throw Fault::malformed(format("lacks attribute {}", quote(role)));
  return found - subgraphs.begin();
}

ValueId Model::add_value(std::string name, std::optional<Tensor> constant) {
  values.push_back({.name = std::move(name), .constant = std::move(constant)});
  return static_cast<ValueId>(values.size() - 1);
}

const Tensor* Model::constant(ValueId id) const {
  return id != no_value && values[id].constant ? &*values[id].constant : nullptr;
}

const Tensor* Model::aligned_constant(ValueId id) {
  const Tensor* tensor = constant(id);
  if (tensor != nullptr &&
      reinterpret_cast<uintptr_t>(tensor->data()) % std::min<size_t>(size_of(tensor->type()), 8) !=
          0) {
    values[id].constant = clone(*tensor);
  }
  return tensor;
}

std::vector<ValueId> captures(const Graph& graph) {
  std::unordered_set<ValueId> seen(graph.inputs.begin(), graph.inputs.end());
  std::vector<ValueId> captured;
  const auto note = [&](const std::vector<ValueId>& used) {
    for (const ValueId id : used) {
      if (seen.insert(id).second) captured.push_back(id);
    }
  };
  for (const Node& node : graph.nodes) {
    note(reads(node));
    seen.insert(node.outputs.begin(), node.outputs.end());
  }
  note(graph.outputs);
  return captured;
}

std::vector<ValueId> reads(const Node& node) {
  std::vector<ValueId> used = node.inputs;
  std::erase(used, no_value);
  for (const Graph& subgraph : node.subgraphs) {
    std::ranges::copy(captures(subgraph), std::back_inserter(used));
  }
  return used;
}

void drop_omitted_tail(Node& node) {
  for (auto* list : {&node.inputs, &node.outputs}) {
    while (!list->empty() && list->back() == no_value) list->pop_back();
  }
}

ValueId condition_of(const Node& node) {
  if (node.is("If")) return node.input(0);
  return node.is("Loop") ? node.input(1) : no_value;
}

std::string describe(const Node& node, const Model& model) {
  if (!node.name.empty()) return format("{} {}", escape(node.op), quote(node.name));
  if (node.output(0) == no_value) return format("an unnamed {}", escape(node.op));
  return format("the {} that makes {}", escape(node.op), quote(model.name(node.output(0))));
}

std::unordered_set<const Node*> live_nodes(const Graph& graph) {
  std::unordered_set<const Node*> live;
  std::unordered_set<ValueId> used(graph.outputs.begin(), graph.outputs.end());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return used.contains(id); }))
      continue;
    live.insert(&*node);
    for (const Graph& subgraph : node->subgraphs) live.merge(live_nodes(subgraph));
    for (const ValueId id : reads(*node)) used.insert(id);
  }
  return live;
}

Model without_weights(const Model& model) {
  Model copy = model;
  for (Value& value : copy.values) {
    if (value.constant && value.constant->size() > largest_shape_constant) {
      value.constant = Tensor::borrow(value.constant->type(), value.constant->shape(), nullptr);
    }
  }
  return copy;
}

}  // namespace onnxrun
