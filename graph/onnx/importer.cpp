#include "graph/onnx/importer.h"

#include <climits>
#include <map>
#include <unordered_map>

#include "graph/core/fault.h"
#include "graph/core/limits.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/ir/sort.h"
#include "graph/onnx/declarations.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/lower.h"
#include "graph/onnx/names.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/operators/standard.h"

namespace onnxrun {
namespace {

[[noreturn]] void refuse_model(const std::string& message) {
  throw Error(ErrorKind::model, message);
}

constexpr int64_t newest_ir_version = 14;
/// Of the domains beside the standard one.
constexpr auto newest_versions = std::to_array<std::pair<std::string_view, int64_t>>(
    {{"ai.onnx.ml", 5}, {"ai.onnx.preview", 1}, {"com.microsoft", 1}});

using Opsets = std::map<std::string, int64_t>;

template <class Proto>
Opsets opsets_of(const Proto& proto, Opsets opsets = {}) {
  for (const auto& opset : proto.opset_import())
    opsets[normalized_domain(opset.domain())] = opset.version();
  return opsets;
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
      : external_(external), index_(index), opsets_(opsets_of(proto)), functions_(proto) {
    if (opsets_.empty() && proto.ir_version() < 3) opsets_[""] = 1;
    if (opsets_.empty()) refuse_model("the model names no opset; the file may be cut short");
    warn_if_newer("IR version", proto.ir_version(), newest_ir_version);
    const auto version_of = [&](const std::string& domain) {
      int64_t version = opsets_.contains(domain) ? opsets_[domain] : 0;
      for (const auto& function : proto.functions())
        version = std::max(version, opsets_of(function)[domain]);
      return version;
    };
    warn_if_newer("opset", version_of(""), newest_opset);
    for (const auto& [domain, newest] : newest_versions)
      warn_if_newer(format("{} version", domain), version_of(std::string(domain)), newest);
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

  /// A call whose function is being read.
  struct Call {
    const onnx::FunctionProto* function;
    Node* node;
    /// Goes before the names in the function.
    std::string prefix;
  };

  void warn_if_newer(std::string_view what, int64_t version, int64_t newest) {
    if (version <= newest) return;
    model_.warnings.push_back(
        format("the model has {} {}, and is read as if it had {}, the newest that onnxrun knows; "
               "whatever has changed its meaning since then gives other results",
               what, version, newest));
  }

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
        import_constant(node);
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
  }

  /// The body of a function, as it is for one call.
  Graph import_call(const onnx::FunctionProto& function, Node& call) {
    const std::string prefix = (call.name.empty() ? prefixed(call.op) : call.name) + "/";
    bytes_from_calls_ += function.ByteSizeLong() + (prefix.size() * function.node_size());
    require_callable(function, call);
    onnx::FunctionProto proto = function;  // Reading uses up its tensors.

    Scope parameters;
    for (size_t i = 0; const std::string& name : proto.input()) parameters[name] = call.input(i++);
    calls_.push_back({&function, &call, prefix});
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
    calls_.pop_back();
    return body;
  }

  void require_callable(const onnx::FunctionProto& function, const Node& call) {
    const auto refusal = [&](const std::string& complaint) {
      return Error(ErrorKind::model, format("{} {}", describe(call, model_), complaint), call.name);
    };
    if (std::ranges::count(calls_, &function, &Call::function) > 0)
      throw refusal("calls a function from within that function");
    if (calls_.size() == Functions::deepest_call)
      throw refusal(format("is more than {} calls deep", Functions::deepest_call));
    if (nodes_from_calls_ + functions_.node_count(function) > limits::nodes_from_calls)
      throw refusal(
          format("takes the model's functions beyond {} nodes", limits::nodes_from_calls));
    if (bytes_from_calls_ > limits::bytes_from_calls)
      throw refusal("takes the model's functions beyond 2 GiB");
    if (std::ssize(call.inputs) > function.input_size() ||
        std::ssize(call.outputs) > function.output_size()) {
      throw refusal(format("has {} and {}, but its function has {} and {}",
                           count_of(std::ssize(call.inputs), "input"),
                           count_of(std::ssize(call.outputs), "output"), function.input_size(),
                           function.output_size()));
    }
  }

  /// An attribute inside a function that takes its value from the call, if that gives one.
  void import_reference(const onnx::AttributeProto& proto, Node& node) {
    if (calls_.empty())
      refuse_model(format("{} refers to the attribute of a function, but is in none",
                          describe(node, model_)));
    Node& call = *calls_.back().node;
    if (const auto* entry = call.attributes.given(proto.ref_attr_name()))
      return node.attributes.set(proto.name(), *entry);
    const auto graph = std::ranges::find(call.subgraphs, proto.ref_attr_name(), &Graph::role);
    if (graph == call.subgraphs.end()) return;
    // A copy would share its tensors, and what is known of them, with the original.
    if (graph->outputs.empty()) {
      throw Error(ErrorKind::unsupported,
                  format("{} passes the graph {} to a function that uses it more than once",
                         describe(call, model_), quote(graph->role)),
                  call.name);
    }
    node.subgraphs.push_back(std::exchange(*graph, {.role = graph->role}));
    node.subgraphs.back().role = proto.name();
  }

  std::string prefixed(const std::string& name) const {
    return calls_.empty() || name.empty() ? name : calls_.back().prefix + name;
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
              .name = prefixed(proto.name()),
              .origin = node_count_++,
              .is_inlined = !calls_.empty()};
    if (node.is_inlined) ++nodes_from_calls_;
    if (index_ != nullptr)
      index_->nodes.push_back(node.is_inlined ? index_->nodes[calls_[0].node->origin]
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
    const auto* function = functions_.called_by(proto);
    check_attributes(proto, node, function != nullptr);
    for (auto& attribute : *proto.mutable_attribute()) import_attribute(attribute, node);
    if (function != nullptr) {
      Graph body = import_call(*function, node);
      node.subgraphs.clear();
      node.subgraphs.push_back(std::move(body));
    }
    return node;
  }

  void check_attributes(const onnx::NodeProto& proto, const Node& node, bool is_call) const {
    try {
      std::unordered_set<std::string_view> seen;
      for (const auto& attribute : proto.attribute()) {
        if (!seen.insert(attribute.name()).second)
          throw Fault::malformed(format("has the attribute {} twice", quote(attribute.name())));
        if (is_call || node.schema == nullptr) continue;
        const bool may_be_mended = is_lenient_ && !node.is_inlined &&
                                   node.opset >= oldest_mended_opset &&
                                   node.schema->has_in_some_opset(attribute.name());
        if (!may_be_mended) node.schema->check_attribute(attribute.name(), node.opset);
      }
    } catch (const Fault& fault) {
      throw Error(fault.kind, format("{} {}", describe(node, model_), fault.what()), node.name);
    }
  }

  void import_attribute(onnx::AttributeProto& proto, Node& node) {
    using Proto = onnx::AttributeProto;
    if (!proto.ref_attr_name().empty()) return import_reference(proto, node);
    const auto set = [&](Attributes::Entry entry) {
      node.attributes.set(proto.name(), std::move(entry));
    };
    const auto list = [](const auto& field) { return std::vector(field.begin(), field.end()); };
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
      case Proto::INT: return set(proto.i());
      case Proto::FLOAT: return set(proto.f());
      case Proto::STRING: return set(proto.s());
      case Proto::INTS: return set(list(proto.ints()));
      case Proto::FLOATS: return set(list(proto.floats()));
      case Proto::STRINGS: return set(list(proto.strings()));
      case Proto::TENSOR: return set(tensor(*proto.mutable_t()));
      case Proto::SPARSE_TENSOR: return set(tensor(*proto.mutable_sparse_tensor()));
      case Proto::TYPE_PROTO: return set(declaration_of(proto.tp()));
      case Proto::GRAPH:
        if (proto.name() == function_role)
          refuse_model(format("{} has a graph in an attribute with an invalid name",
                              describe(node, model_)));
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
        [&]<class T>(const T& value) -> Tensor {
          if constexpr (std::is_same_v<T, Tensor>) {
            return value;
          } else if constexpr (std::is_same_v<T, Declaration> ||
                               std::is_same_v<T, std::vector<PostOp>>) {
            throw malformed();
          } else if constexpr (dtype_of<T> != DType::undefined) {
            return Tensor::of<T>({}, {value});
          } else {
            return Tensor::of({std::ssize(value)}, value);
          }
        },
        entries.front().second);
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
    const ValueId id = model_.add_value(prefixed(name));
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
  Functions functions_;
  std::vector<Call> calls_;
  int32_t nodes_from_calls_ = 0;
  size_t bytes_from_calls_ = 0;
  size_t bytes_from_sparse_ = 0;
  int depth_ = 0;
  std::vector<Scope> scopes_;
  std::unordered_set<ValueId> inputs_;  ///< Of all graphs, the optional ones too.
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

Model outline_model(onnx::ModelProto& proto, ExternalData& external, ProtoIndex& index,
                    bool is_lenient) {
  index = {};
  return Importer(proto, external, &index).lenient(is_lenient).import(*proto.mutable_graph());
}

}  // namespace onnxrun
