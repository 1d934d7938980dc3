#include "graph/onnx/importer.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/core/limits.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/ir/sort.h"
#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/call_stack.h"
#include "graph/onnx/declarations.h"
#include "graph/onnx/lower.h"
#include "graph/onnx/names.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/parse.h"
#include "graph/onnx/tensor_proto.h"

namespace onnxrun {
namespace {

[[noreturn]] void refuse_model(const std::string& message) {
  throw Error(ErrorKind::model, message);
}

class Importer {
 public:
  /// With an `index` to fill, it makes an outline and leaves the messages as they are.
  Importer(const onnx::ModelProto& proto, ExternalData& external, ProtoIndex* index)
      : external_(external), index_(index), opsets_(opsets_of(proto)), calls_(proto) {
    model_.warnings = version_warnings(proto);
    model_.metadata = metadata_of(proto);
  }

  Importer&& borrowing(const SharedBytes& bytes, SkippedData skipped) && {
    bytes_ = bytes;
    skipped_ = std::move(skipped);
    return std::move(*this);
  }

  Importer&& lenient(bool is_lenient) && {
    is_lenient_ = is_lenient;
    return std::move(*this);
  }

  Model import(onnx::GraphProto& proto) && {
    model_.graph = import_graph(proto);
    for (const ValueId input : model_.graph.inputs) {
      const Declaration& declared = model_.values[input].declared;
      const bool holds_maps =
          declared.key_type != DType::undefined && (declared.is_sequence || declared.is_optional);
      if (declared.type != DType::undefined && !holds_maps) continue;
      throw Error(ErrorKind::unsupported, format("input {} is not a tensor, a map, or a sequence "
                                                 "or an optional of tensors, of a known type",
                                                 quote(model_.name(input))));
    }
    lower(model_, [&](int32_t whole) {
      if (index_ != nullptr) index_->nodes.push_back(index_->nodes[whole]);
      return node_count_++;
    });
    return std::move(model_);
  }

 private:
  using Scope = std::unordered_map<std::string, ValueId>;

  Graph import_graph(onnx::GraphProto& proto) {
    if (depth_++ > limits::subgraph_depth)
      refuse_model(format("the model nests subgraphs more than {} deep", limits::subgraph_depth));
    scopes_.emplace_back();
    onnx::GraphProto* const enclosing = std::exchange(graph_, &proto);
    Graph graph;
    import_weights(proto);
    import_inputs(proto, graph);
    import_nodes(proto, graph);
    for (const auto& info : proto.value_info()) annotate(info);
    for (const auto& info : proto.output()) {
      const ValueId id = find(info.name()).value_or(no_value);
      if (id == no_value) refuse_model(format("nothing makes the output {}", quote(info.name())));
      graph.outputs.push_back(id);
      annotate(info);
    }
    sort_nodes(graph, model_);
    scopes_.pop_back();
    graph_ = enclosing;
    --depth_;
    return graph;
  }

  template <class Proto>
  void import_nodes(Proto& proto, Graph& graph) {
    // All names come first, since nodes need not be sorted.
    for (const auto& node : proto.node()) {
      for (const std::string& name : node.output()) {
        if (!name.empty()) define(name, &node);
      }
    }
    for (auto& node_proto : *proto.mutable_node()) {
      Node node = import_node(node_proto);
      if (node.is("Constant")) {
        Tensor value = value_of_constant(node, model_);
        model_.values[node.output(0)].constant = std::move(value);
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
  }

  /// The body of a function, as it is for one call.
  Graph import_call(const onnx::FunctionProto& function, Node& call) {
    calls_.enter(function, call, model_);
    onnx::FunctionProto proto = function;  // Reading uses up its tensors.

    Scope parameters;
    for (size_t i = 0; const std::string& name : proto.input()) parameters[name] = call.input(i++);
    std::vector<Scope> scopes = std::exchange(scopes_, {{}, std::move(parameters)});
    Opsets opsets = std::exchange(opsets_, opsets_of(proto, opsets_));
    for (auto& fallback : *proto.mutable_attribute_proto()) {
      if (!call.attributes.has(fallback.name()) &&
          std::ranges::count(call.subgraphs, fallback.name(), &Graph::role) == 0)
        import_attribute(fallback, call);
    }

    Graph body{.role = std::string(function_role)};
    import_nodes(proto, body);
    for (const std::string& name : proto.output()) {
      const auto id = find(name);
      if (!id)
        refuse_model(
            format("nothing makes the output {} of function {}", quote(name), quote(call.op)));
      body.outputs.push_back(*id);
    }
    body.outputs.resize(call.outputs.size());
    sort_nodes(body, model_);

    opsets_ = std::move(opsets);
    scopes_ = std::move(scopes);
    calls_.leave();
    return body;
  }

  void import_weights(onnx::GraphProto& proto) {
    const auto add = [&](const std::string& name, auto& weight) {
      Tensor tensor = take(weight, "weight", name);
      if (const auto earlier = scopes_.back().find(name); earlier != scopes_.back().end())
        return accept_copy(earlier->second, tensor);
      model_.values[define(name)].constant = std::move(tensor);
    };
    for (auto& weight : *proto.mutable_initializer()) add(weight.name(), weight);
    for (auto& weight : *proto.mutable_sparse_initializer()) add(weight.values().name(), weight);
  }

  /// Merging two files leaves the weights that they share in the graph twice.
  void accept_copy(ValueId weight, const Tensor& copy) {
    const std::string& name = model_.name(weight);
    // An outline lacks the data of large weights.
    if (!makes_outline() && !are_identical(*model_.constant(weight), copy)) {
      throw Error(ErrorKind::model,
                  format("two weights are named {}, and they differ", quote(name)), {}, {name});
    }
    model_.repeated_weights.push_back(weight);
  }

  void import_inputs(const onnx::GraphProto& proto, Graph& graph) {
    for (const auto& info : proto.input()) {
      const auto weight = scopes_.back().find(info.name());
      const bool is_weight =
          weight != scopes_.back().end() && model_.values[weight->second].constant;
      const ValueId id = is_weight ? weight->second : define(info.name());
      model_.values[id].declared = declaration_of(info.type());
      if (is_weight && (scopes_.size() > 1 || inputs_.contains(id))) continue;
      (is_weight ? model_.optional_inputs : graph.inputs).push_back(id);
      inputs_.insert(id);
    }
  }

  /// What a graph's inputs declare is binding, and no other annotation may replace it.
  void annotate(const onnx::ValueInfoProto& info) {
    const auto found = scopes_.back().find(info.name());
    if (found == scopes_.back().end() || inputs_.contains(found->second)) return;
    model_.values[found->second].declared = declaration_of(info.type());
  }

  Node import_node(onnx::NodeProto& proto) {
    Node node{.op = proto.op_type(),
              .domain = normalized_domain(proto.domain()),
              .name = calls_.prefixed(proto.name()),
              .origin = node_count_++,
              .is_inlined = !calls_.empty()};
    if (node.is_inlined) calls_.count_node();
    if (index_ != nullptr)
      index_->nodes.push_back(node.is_inlined ? index_->nodes[calls_.outermost().origin]
                                              : ProtoIndex::Place{graph_, &proto});
    const auto opset = opsets_.find(node.domain);
    if (opset == opsets_.end() && node.domain.empty()) {
      refuse_model("the model uses standard operators, but names no opset for them");
    }
    node.opset = opset != opsets_.end() ? opset->second : 1;
    // A dot in the operator's own name would pass for a domain.
    if (node.domain != internal_domain && node.op.find('.') == std::string::npos)
      node.find_own_schema();
    for (const std::string& name : proto.output())
      node.outputs.push_back(find(name).value_or(no_value));
    for (const std::string& name : proto.input()) {
      const auto id = find(name);
      node.inputs.push_back(id.value_or(no_value));
      if (name.empty() || id) continue;
      throw Error(ErrorKind::model,
                  format("{} reads {}, which nothing makes", describe(node, model_), quote(name)),
                  node.name, {name});
    }
    drop_omitted_tail(node);
    const auto* function = calls_.functions().called_by(proto);
    check_attribute_names(proto, node, function != nullptr, is_lenient_, model_);
    for (auto& attribute : *proto.mutable_attribute()) import_attribute(attribute, node);
    if (function != nullptr) {
      Graph body = import_call(*function, node);
      node.subgraphs.clear();
      node.subgraphs.push_back(std::move(body));
    }
    return node;
  }

  void import_attribute(onnx::AttributeProto& proto, Node& node) {
    if (!proto.ref_attr_name().empty()) return calls_.pass_attribute(proto, node, model_);
    const auto set = [&](Attributes::Entry entry) {
      node.attributes.set(proto.name(), std::move(entry));
    };
    const auto tensor = [&](auto& message) {
      // Lowering reads all of a tensor's data, even for an outline.
      const bool is_read = makes_outline() && node.has(Trait::compound);
      const std::string what = "a tensor of " + describe(node, model_);
      if (auto copy = is_read ? std::optional(message) : std::nullopt)
        return clone(take(*copy, what, proto.name(), true));
      const Tensor value = take(message, what, proto.name());
      // Only weights may stay in a file.
      return node.is("Constant") || makes_outline() ? value : clone(value);
    };
    switch (type_of(proto)) {
      case onnx::AttributeProto::TENSOR: return set(tensor(*proto.mutable_t()));
      case onnx::AttributeProto::SPARSE_TENSOR: return set(tensor(*proto.mutable_sparse_tensor()));
      case onnx::AttributeProto::GRAPH:
        if (proto.name() == function_role)
          refuse_model(format("{} has a graph in an attribute with an invalid name",
                              describe(node, model_)));
        node.subgraphs.push_back(import_graph(*proto.mutable_g()));
        node.subgraphs.back().role = proto.name();
        return;
      default:
        if (auto value = plain_value(proto)) set(*std::move(value));
    }
  }

  /// A function's messages are a copy that will not last, so nothing may borrow from those.
  bool makes_outline() const { return index_ != nullptr && calls_.empty(); }

  template <class Proto>
  Tensor take(Proto& proto, std::string_view what, const std::string& name, bool is_copy = false) {
    try {
      if constexpr (std::is_same_v<Proto, onnx::TensorProto>) {
        if (const auto raw = skipped_.find(&proto); raw != skipped_.end())
          return borrow_tensor(proto, bytes_, raw->second);
      } else {
        bytes_from_sparse_ += dense_bytes(proto);
        if (bytes_from_sparse_ > limits::bytes_from_sparse)
          refuse_model("takes the model's sparse tensors beyond 1 GiB");
      }
      return makes_outline() && !is_copy ? outline_tensor(proto, external_)
                                         : take_tensor(proto, external_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::memory) throw;
      throw Error(error.kind(), format("{} {} {}", what, quote(name), error.what()), {}, {name});
    }
  }

  ValueId define(const std::string& name, const onnx::NodeProto* maker = nullptr) {
    if (name.empty()) refuse_model("an input or a weight has no name");
    const ValueId id = model_.add_value(calls_.prefixed(name));
    model_.values[id].is_nested = scopes_.size() > 1;
    model_.values[id].is_hidden = !calls_.empty();
    if (index_ != nullptr) index_->value_graphs.push_back(graph_);
    if (scopes_.back().emplace(name, id).second) return id;
    const std::string second =
        maker != nullptr ? ", and the second is made by " + describe(*maker) : "";
    throw Error(ErrorKind::model, format("two tensors are named {}{}", quote(name), second),
                maker != nullptr ? maker->name() : "", {name});
  }

  /// `no_value` for an input that the call of a function has left out.
  std::optional<ValueId> find(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return std::nullopt;
  }

  ExternalData& external_;
  ProtoIndex* index_;
  bool is_lenient_ = false;
  SharedBytes bytes_;
  SkippedData skipped_;
  onnx::GraphProto* graph_ = nullptr;
  Opsets opsets_;
  CallStack calls_;
  size_t bytes_from_sparse_ = 0;
  int depth_ = 0;
  std::vector<Scope> scopes_;
  std::unordered_set<ValueId> inputs_;  ///< Of all graphs, the optional ones too.
  Model model_;
  int32_t node_count_ = 0;
};

}  // namespace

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

Model outline_model(onnx::ModelProto& proto, ExternalData& external, ProtoIndex& index,
                    bool is_lenient) {
  index = {};
  return Importer(proto, external, &index).lenient(is_lenient).import(*proto.mutable_graph());
}

}  // namespace onnxrun
