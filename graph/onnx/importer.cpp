#include "graph/onnx/importer.h"

#include <climits>
#include <map>
#include <unordered_map>

#include "graph/memory.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/sort.h"
#include "graph/text.h"
#include "graph/types.h"

namespace onnxrun {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorKind::model, message); }

std::string normalized_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

Declaration declaration_of(const onnx::TypeProto& type) {
  Declaration declared{.type = dtype_from_onnx(type.tensor_type().elem_type())};
  if (!type.tensor_type().has_shape()) return declared;
  auto& shape = declared.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    shape.push_back(
        {dim.has_dim_value() ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return declared;
}

/// Files of IR version 1 do not say which field of an attribute is in use.
onnx::AttributeProto::AttributeType type_of(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  if (proto.type() != Proto::UNDEFINED) return proto.type();
  if (proto.has_i()) return Proto::INT;
  if (proto.has_f()) return Proto::FLOAT;
  if (proto.has_s()) return Proto::STRING;
  if (proto.has_t()) return Proto::TENSOR;
  if (proto.has_g()) return Proto::GRAPH;
  if (proto.floats_size() > 0) return Proto::FLOATS;
  return proto.strings_size() > 0 ? Proto::STRINGS : Proto::INTS;
}

class Importer {
 public:
  /// With an `index` to fill, it makes an outline and leaves the messages as they are.
  Importer(const onnx::ModelProto& proto, ExternalData& external, ProtoIndex* index)
      : external_(external), index_(index) {
    for (const auto& opset : proto.opset_import()) {
      opsets_[normalized_domain(opset.domain())] = opset.version();
    }
    if (opsets_.empty() && proto.ir_version() < 3) opsets_[""] = 1;
    if (opsets_.empty()) refuse("the model names no opset; the file may be cut short");
  }

  Importer&& borrowing(const SharedBytes& bytes, SkippedData skipped) && {
    bytes_ = bytes;
    skipped_ = std::move(skipped);
    return std::move(*this);
  }

  Model import(onnx::GraphProto& proto) && {
    model_.graph = import_graph(proto);
    for (const ValueId input : model_.graph.inputs) {
      if (model_.values[input].declared.type != DType::undefined) continue;
      throw Error(ErrorKind::unsupported,
                  format("input {} is not a tensor of a known type", quote(model_.name(input))));
    }
    return std::move(model_);
  }

 private:
  using Scope = std::unordered_map<std::string, ValueId>;

  Graph import_graph(onnx::GraphProto& proto) {
    scopes_.emplace_back();
    onnx::GraphProto* const enclosing = std::exchange(graph_, &proto);
    Graph graph;
    import_weights(proto);
    import_inputs(proto, graph);
    // All names come first, since nodes need not be sorted.
    for (const auto& node : proto.node()) {
      for (const std::string& name : node.output()) {
        if (!name.empty()) define(name);
      }
    }
    for (auto& node_proto : *proto.mutable_node()) {
      Node node = import_node(node_proto);
      if (node.is("Constant")) {
        import_constant(node);
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
    for (const auto& info : proto.value_info()) annotate(info, graph);
    for (const auto& info : proto.output()) {
      const ValueId id = find(info.name());
      if (id == no_value) refuse(format("nothing makes the output {}", quote(info.name())));
      graph.outputs.push_back(id);
      annotate(info, graph);
    }
    sort_nodes(graph, model_);
    scopes_.pop_back();
    graph_ = enclosing;
    return graph;
  }

  void import_weights(onnx::GraphProto& proto) {
    const auto add = [&](const std::string& name, auto& weight) {
      const ValueId id = define(name);
      model_.values[id].constant = take(weight, "weight", name);
    };
    for (auto& weight : *proto.mutable_initializer()) add(weight.name(), weight);
    for (auto& weight : *proto.mutable_sparse_initializer()) add(weight.values().name(), weight);
  }

  void import_inputs(const onnx::GraphProto& proto, Graph& graph) {
    for (const auto& info : proto.input()) {
      const auto weight = scopes_.back().find(info.name());
      const bool is_weight =
          weight != scopes_.back().end() && model_.values[weight->second].constant;
      const ValueId id = is_weight ? weight->second : define(info.name());
      model_.values[id].declared = declaration_of(info.type());
      if (!is_weight) {
        graph.inputs.push_back(id);
      } else if (scopes_.size() == 1) {
        model_.optional_inputs.push_back(id);
      }
    }
  }

  /// What a graph's inputs declare is binding, and no other annotation may replace it.
  void annotate(const onnx::ValueInfoProto& info, const Graph& graph) {
    const auto found = scopes_.back().find(info.name());
    if (found == scopes_.back().end()) return;
    const auto is_among = [&](const std::vector<ValueId>& ids) {
      return std::ranges::count(ids, found->second) > 0;
    };
    if (is_among(graph.inputs) || is_among(model_.optional_inputs)) return;
    model_.values[found->second].declared = declaration_of(info.type());
  }

  Node import_node(onnx::NodeProto& proto) {
    Node node{.op = proto.op_type(),
              .domain = normalized_domain(proto.domain()),
              .name = proto.name(),
              .origin = node_count_++};
    if (index_ != nullptr) index_->nodes.push_back({graph_, &proto});
    const auto opset = opsets_.find(node.domain);
    if (opset == opsets_.end() && node.domain.empty()) {
      refuse("the model uses standard operators, but names no opset for them");
    }
    node.opset = opset != opsets_.end() ? opset->second : 1;
    for (const std::string& name : proto.output()) node.outputs.push_back(find(name));
    for (const std::string& name : proto.input()) {
      node.inputs.push_back(find(name));
      if (name.empty() || node.inputs.back() != no_value) continue;
      throw Error(ErrorKind::model,
                  format("{} reads {}, which nothing makes", describe(node, model_), quote(name)),
                  node.name, {name});
    }
    for (auto* list : {&node.inputs, &node.outputs}) {
      while (!list->empty() && list->back() == no_value) list->pop_back();
    }
    for (auto& attribute : *proto.mutable_attribute()) import_attribute(attribute, node);
    return node;
  }

  void import_attribute(onnx::AttributeProto& proto, Node& node) {
    using Proto = onnx::AttributeProto;
    const auto set = [&](Attributes::Entry entry) {
      node.attributes.set(proto.name(), std::move(entry));
    };
    const auto list = [](const auto& field) { return std::vector(field.begin(), field.end()); };
    const auto tensor = [&](auto& message) {
      const Tensor value = take(message, "a tensor of " + describe(node, model_), proto.name());
      // Only weights may stay in a file.
      return node.is("Constant") || index_ != nullptr ? value : clone(value);
    };
    switch (type_of(proto)) {
      case Proto::INT: return set(proto.i());
      case Proto::FLOAT: return set(proto.f());
      case Proto::STRING: return set(proto.s());
      case Proto::INTS: return set(list(proto.ints()));
      case Proto::FLOATS: return set(list(proto.floats()));
      case Proto::STRINGS: return set(list(proto.strings()));
      case Proto::TENSOR: return set(tensor(*proto.mutable_t()));
      case Proto::SPARSE_TENSOR: return set(tensor(*proto.mutable_sparse_tensor()));
      case Proto::GRAPH:
        node.subgraphs.push_back(import_graph(*proto.mutable_g()));
        node.subgraphs.back().role = proto.name();
        return;
      default: return;  // No supported operator has attributes of the other types.
    }
  }

  /// A Constant node becomes a weight like any other.
  void import_constant(const Node& node) {
    const auto malformed = [&] {
      return Error(ErrorKind::model, describe(node, model_) + " needs one value and one output",
                   node.name);
    };
    const auto& entries = node.attributes.all();
    if (entries.size() != 1 || node.outputs.size() != 1) throw malformed();
    model_.values[node.output(0)].constant = std::visit(
        []<class T>(const T& value) -> Tensor {
          if constexpr (std::is_same_v<T, Tensor>) {
            return value;
          } else if constexpr (dtype_of<T> != DType::undefined) {
            return Tensor::of<T>({}, {value});
          } else {
            return Tensor::of({std::ssize(value)}, value);
          }
        },
        entries.front().second);
  }

  template <class Proto>
  Tensor take(Proto& proto, std::string_view what, const std::string& name) {
    try {
      if constexpr (std::is_same_v<Proto, onnx::TensorProto>) {
        if (const auto raw = skipped_.find(&proto); raw != skipped_.end())
          return borrow_tensor(proto, bytes_, raw->second);
      }
      return index_ != nullptr ? outline_tensor(proto, external_) : take_tensor(proto, external_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::memory) throw;
      throw Error(error.kind(), format("{} {} {}", what, quote(name), error.what()), {}, {name});
    }
  }

  ValueId define(const std::string& name) {
    if (name.empty()) refuse("an input or a weight has no name");
    const ValueId id = model_.add_value(name);
    model_.values[id].is_nested = scopes_.size() > 1;
    if (index_ != nullptr) index_->value_graphs.push_back(graph_);
    if (!scopes_.back().emplace(name, id).second) {
      throw Error(ErrorKind::model, format("two tensors are named {}", quote(name)), {}, {name});
    }
    return id;
  }

  ValueId find(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return no_value;
  }

  ExternalData& external_;
  ProtoIndex* index_;
  SharedBytes bytes_;
  SkippedData skipped_;
  onnx::GraphProto* graph_ = nullptr;
  std::map<std::string, int64_t> opsets_;
  std::vector<Scope> scopes_;
  Model model_;
  int32_t node_count_ = 0;
};

}  // namespace

bool parse_message(google::protobuf::MessageLite& message, std::string_view bytes) {
  return bytes.size() <= INT_MAX &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

onnx::ModelProto parse_model(std::string_view bytes, const std::string& subject,
                             SkippedData* skipped) {
  const auto refusal = [&](std::string_view complaint) {
    return Error(ErrorKind::file, format("{} {}", subject, complaint));
  };
  if (bytes.size() > INT_MAX) {
    throw refusal("is over protobuf's limit of 2 GiB; save its weights as external data");
  }
  onnx::ModelProto proto;
  const bool parsed =
      skipped != nullptr ? skim_model(bytes, proto, *skipped) : parse_message(proto, bytes);
  if (parsed && proto.has_graph()) return proto;
  if (const std::string_view kind = recognize(bytes); !kind.empty()) {
    throw refusal(format("is {}, not an ONNX model", kind));
  }
  if (parsed) throw refusal("holds no graph: it is cut short, or not an ONNX model");
  throw refusal(
      "cannot be parsed: it is cut short, damaged, not an ONNX model, or nests subgraphs more "
      "than 31 deep");
}

Model borrow_model(const SharedBytes& bytes, const std::string& subject, ExternalData& external) {
  SkippedData skipped;
  onnx::ModelProto proto = parse_model(bytes.view(), subject, &skipped);
  return Importer(proto, external, nullptr)
      .borrowing(bytes, std::move(skipped))
      .import(*proto.mutable_graph());
}

Model take_model(onnx::ModelProto& proto, ExternalData& external) {
  return Importer(proto, external, nullptr).import(*proto.mutable_graph());
}

Model outline_model(onnx::ModelProto& proto, ExternalData& external, ProtoIndex& index) {
  index = {};
  return Importer(proto, external, &index).import(*proto.mutable_graph());
}

}  // namespace onnxrun
