#include "graph/onnx/model_file.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/core/text.h"
#include "graph/onnx/constants.h"
#include "graph/onnx/export.h"
#include "graph/onnx/importer.h"
#include "graph/onnx/names.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/parse.h"
#include "graph/onnx/traversal.h"

namespace onnxrun {
namespace {

using Names = std::unordered_set<std::string>;
template <class Message>
using List = google::protobuf::RepeatedPtrField<Message>;

/// Asks about each item once, in order. The others keep their order and their addresses.
template <class Message, class Predicate>
void remove_from(List<Message>& list, const Predicate& is_removed) {
  int kept = 0;
  for (int i = 0; i < list.size(); ++i) {
    if (!is_removed(list[i])) list.SwapElements(kept++, i);
  }
  list.DeleteSubrange(kept, list.size() - kept);
}

template <class Message>
void move_all(List<Message>& from, List<Message>& to) {
  for (Message& item : from) to.Add(std::move(item));
}

Names names_in(onnx::GraphProto& graph, Mention wanted) {
  Names names;
  for_each_name(graph, [&](const std::string& name, Mention mention) {
    if (mention == wanted && !name.empty()) names.insert(name);
  });
  return names;
}

void write_attributes(const Attributes& attributes, onnx::NodeProto& node) {
  using Proto = onnx::AttributeProto;
  remove_from(*node.mutable_attribute(),
              [&](const Proto& old) { return !old.has_g() && !attributes.has(old.name()); });
  for (const auto& [name, entry] : attributes.all()) {
    Proto proto;
    proto.set_name(name);
    if (const auto* integer = std::get_if<int64_t>(&entry)) {
      proto.set_type(Proto::INT);
      proto.set_i(*integer);
    } else if (const auto* real = std::get_if<float>(&entry)) {
      proto.set_type(Proto::FLOAT);
      proto.set_f(*real);
    } else if (const auto* text = std::get_if<std::string>(&entry)) {
      proto.set_type(Proto::STRING);
      proto.set_s(*text);
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&entry)) {
      proto.set_type(Proto::INTS);
      proto.mutable_ints()->Assign(list->begin(), list->end());
    } else {
      continue;
    }
    remove_from(*node.mutable_attribute(), [&](const Proto& old) { return old.name() == name; });
    *node.add_attribute() = std::move(proto);
  }
}

void write_declaration(const Declaration& declared, onnx::ValueInfoProto& info) {
  onnx::TypeProto* inner = info.mutable_type();
  if (declared.is_sequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  if (declared.key_type != DType::undefined) {
    inner->mutable_map_type()->set_key_type(static_cast<int32_t>(declared.key_type));
    inner = inner->mutable_map_type()->mutable_value_type();
  }
  auto& type = *inner->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(declared.type));
  if (!declared.shape) return type.clear_shape();
  auto& dims = *type.mutable_shape()->mutable_dim();
  if (dims.size() != std::ssize(*declared.shape)) dims.Clear();  // Else their denotations stay.
  for (int axis = 0; const auto& [size, name] : *declared.shape) {
    auto& dim = axis < dims.size() ? dims[axis] : *dims.Add();
    dim.clear_value();
    if (!name.empty()) dim.set_dim_param(name);
    if (size) dim.set_dim_value(*size);
    ++axis;
  }
}

void drop_nodes(onnx::GraphProto& graph, Names& used,
                const std::function<bool(const std::string&)>& may_drop) {
  for (const auto& info : graph.output()) used.insert(info.name());
  std::unordered_set<const onnx::NodeProto*> dropped;
  for (auto node = graph.mutable_node()->rbegin(); node != graph.mutable_node()->rend(); ++node) {
    if (std::ranges::none_of(
            node->output(),
            [&](const auto& name) { return !name.empty() && used.contains(name); }) &&
        std::ranges::any_of(node->output(), may_drop)) {
      dropped.insert(&*node);
      continue;
    }
    used.insert(node->input().begin(), node->input().end());
    for (auto& attribute : *node->mutable_attribute()) {
      if (attribute.has_g()) drop_nodes(*attribute.mutable_g(), used, may_drop);
    }
  }
  remove_from(*graph.mutable_node(), [&](const auto& node) { return dropped.contains(&node); });
}

}  // namespace

struct ModelFile::State {
  std::filesystem::path path;
  SharedBytes original;
  bool is_to_be_mended;
  onnx::ModelProto proto;
  /// What the file used when it was read. Whatever was unused even then is not ours to drop.
  Names once_used;
  ProtoIndex index;
  /// How many graphs define each name.
  std::unordered_map<std::string, int> definitions;

  std::string fresh_name(const std::string& hint) {
    std::string name = hint;
    for (int copy = 2; definitions.contains(name); ++copy) name = format("{}_{}", hint, copy);
    definitions[name] = 1;
    once_used.insert(name);
    return name;
  }

  /// Before IR version 4 each weight had to be listed as an input too, and so could not be local.
  void allow_plain_weights() { proto.set_ir_version(std::max<int64_t>(proto.ir_version(), 4)); }

  void sort_nodes(const Model& model) {
    // Constant nodes are not in the IR, and go first.
    std::unordered_map<const onnx::NodeProto*, size_t> rank;
    for_each_graph(model.graph, [&](const Graph& graph) {
      for (const Node& node : graph.nodes)
        rank.emplace(index.nodes[node.origin].node, rank.size() + 1);
    });
    for_each_graph_proto(*proto.mutable_graph(), [&](onnx::GraphProto& graph) {
      auto& nodes = *graph.mutable_node();
      std::stable_sort(nodes.pointer_begin(), nodes.pointer_end(),
                       [&](const auto* a, const auto* b) { return rank[a] < rank[b]; });
    });
  }
};

ModelFile::ModelFile(const std::filesystem::path& path, bool is_to_be_mended)
    : state_(std::make_unique<State>(path, InputFile(path).contents(), is_to_be_mended)) {
  state_->proto = parse_model(state_->original.view(), quote(path.native()));
  state_->once_used = names_in(*state_->proto.mutable_graph(), Mention::use);
}

ModelFile::ModelFile(const ModelFile& other) : state_(std::make_unique<State>(*other.state_)) {
  outline();
}

ModelFile::~ModelFile() = default;

Model ModelFile::outline() {
  ExternalData external = ExternalData::beside(state_->path);
  Model model = outline_model(state_->proto, external, state_->index, state_->is_to_be_mended);
  model.path = state_->path;
  state_->definitions.clear();
  for (const Value& value : model.values) ++state_->definitions[value.name];
  return model;
}

Model ModelFile::load() const {
  onnx::ModelProto copy = state_->proto;
  ExternalData external = ExternalData::beside(state_->path);
  return take_model(copy, external);
}

Model ModelFile::load_original() const {
  ExternalData external = ExternalData::beside(state_->path);
  return borrow_model(state_->original, quote(state_->path.native()), external);
}

std::vector<Breach> ModelFile::mend_names() {
  std::vector<Breach> breaches = onnxrun::mend_names(state_->proto);
  // An annotation may be that of either tensor.
  Names reused;
  for (const Breach& breach : breaches) reused.insert(breach.tensors.begin(), breach.tensors.end());
  for_each_graph_proto(*state_->proto.mutable_graph(), [&](onnx::GraphProto& graph) {
    remove_from(*graph.mutable_value_info(),
                [&](const auto& info) { return reused.contains(info.name()); });
  });
  return breaches;
}

std::vector<Breach> ModelFile::mend_constants() {
  constexpr int64_t first_opset_with_plain_values = 12;
  if (opset() >= first_opset_with_plain_values) return {};
  return store_constants_as_tensors(*state_->proto.mutable_graph());
}

int64_t ModelFile::ir_version() const { return state_->proto.ir_version(); }

std::optional<int64_t> ModelFile::opset() const {
  std::optional<int64_t> version;
  for (const auto& opset : state_->proto.opset_import()) {
    if (normalized_domain(opset.domain()).empty()) version = opset.version();
  }
  return version;
}

void ModelFile::set_opset(int64_t version) {
  remove_from(*state_->proto.mutable_opset_import(),
              [](const auto& opset) { return normalized_domain(opset.domain()).empty(); });
  onnx::OperatorSetIdProto& opset = *state_->proto.add_opset_import();
  opset.set_domain("");
  opset.set_version(version);
}

bool ModelFile::has_functions() const { return state_->proto.functions_size() > 0; }

std::string ModelFile::add_constant(const std::string& hint, const Tensor& value) {
  state_->allow_plain_weights();
  onnx::TensorProto& tensor = *state_->proto.mutable_graph()->add_initializer();
  tensor.set_name(state_->fresh_name(hint));
  tensor.set_data_type(static_cast<int32_t>(value.type()));
  tensor.mutable_dims()->Assign(value.shape().begin(), value.shape().end());
  tensor.mutable_raw_data()->assign(
      std::string_view(static_cast<const char*>(value.data()), value.bytes()));
  return tensor.name();
}

std::string ModelFile::add_node(const Node& neighbour, const std::string& hint, std::string_view op,
                                const std::vector<std::string>& inputs,
                                const Attributes& attributes) {
  onnx::NodeProto& node = *state_->index.nodes[neighbour.origin].graph->add_node();
  node.set_op_type(std::string(op));
  node.set_name(state_->fresh_name(format("{}/{}", hint, op)));
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(node.name());
  write_attributes(attributes, node);
  return node.name();
}

void ModelFile::set_input(const Node& node, size_t index, const std::string& tensor) {
  state_->index.nodes[node.origin].node->set_input(static_cast<int>(index), tensor);
}

void ModelFile::rewrite(const Node& node, const std::vector<std::string>& inputs) {
  onnx::NodeProto& proto = *state_->index.nodes[node.origin].node;
  proto.set_op_type(node.op);
  proto.set_domain(node.domain);
  proto.mutable_input()->Assign(inputs.begin(), inputs.end());
  write_attributes(node.attributes, proto);
}

void ModelFile::cast_output(const Model& outline, ValueId output, DType type) {
  onnx::GraphProto& graph = *state_->proto.mutable_graph();
  const std::string& name = outline.name(output);
  const std::string inner = state_->fresh_name(name);
  for_each_name(graph, [&](std::string& each, Mention mention) {
    if (each == name && mention != Mention::annotation) each = inner;
  });
  for (auto& info : *graph.mutable_output()) {
    if (info.name() == inner) info.set_name(name);
  }
  onnx::NodeProto& cast = *graph.add_node();
  cast.set_op_type("Cast");
  cast.add_input(inner);
  cast.add_output(name);
  Attributes to;
  to.set("to", static_cast<int64_t>(type));
  write_attributes(to, cast);
}

void ModelFile::inline_branch(const Node& node, std::string_view role) {
  const auto [parent, proto] = state_->index.nodes[node.origin];
  onnx::GraphProto& branch =
      *std::ranges::find(*proto->mutable_attribute(), role, [](const auto& a) {
         return std::string_view(a.name());
       })->mutable_g();

  // Its results take the If's names, and names that other graphs have too become unique.
  Names made;
  for (const auto& inner : branch.node()) made.insert(inner.output().begin(), inner.output().end());
  std::unordered_map<std::string, std::string> renamed;
  for (int i = 0; i < proto->output_size(); ++i) {
    const std::string& result = branch.output(i).name();
    if (made.contains(result) && !proto->output(i).empty())
      renamed.try_emplace(result, proto->output(i));
  }
  for (const std::string& name : names_in(branch, Mention::definition)) {
    if (state_->definitions[name] > 1 && !renamed.contains(name))
      renamed[name] = state_->fresh_name(name);
  }
  for_each_name(branch, [&](std::string& name, Mention) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  });

  for (int i = 0; i < proto->output_size(); ++i) {
    if (proto->output(i).empty() || proto->output(i) == branch.output(i).name()) continue;
    onnx::NodeProto& copy = *branch.add_node();
    copy.set_op_type("Identity");
    copy.add_input(branch.output(i).name());
    copy.add_output(proto->output(i));
  }
  if (branch.initializer_size() > 0) state_->allow_plain_weights();
  move_all(*branch.mutable_node(), *parent->mutable_node());
  move_all(*branch.mutable_initializer(), *parent->mutable_initializer());
  move_all(*branch.mutable_sparse_initializer(), *parent->mutable_sparse_initializer());
  remove_from(*parent->mutable_node(), [&](const auto& each) { return &each == proto; });
}

void ModelFile::drop_repeated_weights() {
  load();  // Only with all their data can they be compared.
  for_each_graph_proto(*state_->proto.mutable_graph(), [](onnx::GraphProto& graph) {
    Names weights;
    Names inputs;
    remove_from(*graph.mutable_initializer(),
                [&](const auto& weight) { return !weights.insert(weight.name()).second; });
    remove_from(*graph.mutable_sparse_initializer(),
                [&](const auto& weight) { return !weights.insert(weight.values().name()).second; });
    remove_from(*graph.mutable_input(),
                [&](const auto& info) { return !inputs.insert(info.name()).second; });
  });
}

void ModelFile::declare(const Model& outline,
                        const std::vector<std::pair<ValueId, Declaration>>& tensors) {
  std::unordered_map<onnx::GraphProto*, std::unordered_multimap<std::string, onnx::ValueInfoProto*>>
      infos;
  for (const auto& [id, declared] : tensors) {
    onnx::GraphProto& graph = *state_->index.value_graphs[id];
    const auto [entry, is_new] = infos.try_emplace(&graph);
    for (auto* list : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (int i = 0; is_new && i < list->size(); ++i)
        entry->second.emplace(list->Get(i).name(), list->Mutable(i));
    }
    const std::string& name = outline.name(id);
    if (!entry->second.contains(name))
      entry->second.emplace(name, graph.add_value_info())->second->set_name(name);
    for (auto [info, end] = entry->second.equal_range(name); info != end; ++info) {
      write_declaration(declared, *info->second);
    }
  }
}

void ModelFile::tidy(bool everything) {
  onnx::GraphProto& main = *state_->proto.mutable_graph();
  state_->sort_nodes(outline());
  const auto may_drop = [&](const std::string& name) {
    return everything || state_->once_used.contains(name);
  };
  Names used;
  drop_nodes(main, used, may_drop);
  // An input with a default that edits have cut off must not pretend to matter.
  Names weights;
  for (const auto& weight : main.initializer()) weights.insert(weight.name());
  remove_from(*main.mutable_input(), [&](const auto& info) {
    return weights.contains(info.name()) && !used.contains(info.name()) &&
           state_->once_used.contains(info.name());
  });
  for (const auto& info : main.input()) used.insert(info.name());
  for_each_graph_proto(main, [&](onnx::GraphProto& graph) {
    remove_from(*graph.mutable_initializer(), [&](const auto& weight) {
      return !used.contains(weight.name()) && may_drop(weight.name());
    });
  });
  const Names defined = names_in(main, Mention::definition);
  for_each_graph_proto(main, [&](onnx::GraphProto& graph) {
    remove_from(*graph.mutable_value_info(),
                [&](const auto& info) { return !defined.contains(info.name()); });
    if (graph.name().empty()) graph.set_name("graph");
    Names listed;
    for (const auto& info : graph.input()) listed.insert(info.name());
    if (!std::ranges::all_of(graph.initializer(),
                             [&](const auto& weight) { return listed.contains(weight.name()); })) {
      state_->allow_plain_weights();
    }
  });
}

bool ModelFile::is_stored_in(const std::filesystem::path& path) {
  return holds_model(path, state_->proto, state_->path);
}

void ModelFile::save(const std::filesystem::path& path) {
  export_model(state_->proto, state_->path, path);
}

}  // namespace onnxrun
