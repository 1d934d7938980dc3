#include "graph/onnx/names.h"

#include <onnxrun/error.h>

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "graph/core/text.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/traversal.h"

namespace onnxrun {
namespace {

/// Reads the nodes as statements, in their order: a name means its latest definition.
class NameMender {
 public:
  explicit NameMender(onnx::ModelProto& model) : model_(model) {
    for_each_name(*model.mutable_graph(),
                  [&](const std::string& name, Mention) { taken_.insert(name); });
  }

  std::vector<Breach> mend() && {
    for (auto& opset : *model_.mutable_opset_import()) {
      opset.set_domain(normalized_domain(opset.domain()));
      domains_.insert(opset.domain());
    }
    mend(*model_.mutable_graph(), nullptr);
    return std::move(breaches_);
  }

 private:
  struct Definition {
    std::string name;
    /// Null for an input or a weight.
    const onnx::NodeProto* maker = nullptr;
    bool is_read = false;
  };

  struct Scope {
    std::unordered_map<std::string, Definition> latest;
    /// How many nodes have yet to define each name.
    std::unordered_map<std::string, int> pending;
    std::unordered_set<std::string> outputs;
    std::unordered_set<std::string> read_early;
  };

  void mend(onnx::GraphProto& graph, const onnx::NodeProto* owner) {
    Scope& scope = scopes_.emplace_back();
    for (const auto& info : graph.input()) scope.latest[info.name()] = {info.name()};
    for (const auto& weight : graph.initializer()) scope.latest[weight.name()] = {weight.name()};
    for (const auto& weight : graph.sparse_initializer())
      scope.latest[weight.values().name()] = {weight.values().name()};
    for (const auto& info : graph.output()) scope.outputs.insert(info.name());
    for (const auto& node : graph.node()) {
      for (const std::string& name : node.output()) ++scope.pending[name];
    }
    scope.pending.erase("");

    std::unordered_set<std::string> node_names;
    for (auto& node : *graph.mutable_node()) {
      import_domain_of(node);
      for (std::string& name : *node.mutable_input()) read(name);
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) mend(*attribute.mutable_g(), &node);
      }
      for (std::string& name : *node.mutable_output()) define(name, node);
      // Runtimes turn Constant nodes into weights before they look at names.
      if (node.name().empty() || node.op_type() == "Constant" ||
          node_names.insert(node.name()).second)
        continue;
      const std::string name = unused(node.name(), node_names);
      report(node, "has the name of an earlier node", format("it becomes {}", quote(name)));
      node.set_name(name);
    }
    for (auto& info : *graph.mutable_output()) {
      const bool is_own = owner == nullptr || scope.latest.contains(info.name());
      if (read(*info.mutable_name()) && !is_own) copy_outer_tensor(info, graph, *owner);
    }
    scopes_.pop_back();
  }

  Definition* find(const std::string& name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->latest.find(name); found != scope->latest.end())
        return &found->second;
    }
    return nullptr;
  }

  /// Returns whether anything defines the name, if only further down in an unsorted graph.
  bool read(std::string& name) {
    if (Definition* definition = find(name)) {
      definition->is_read = true;
      name = definition->name;
      return true;
    }
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (!scope->pending.contains(name)) continue;
      scope->read_early.insert(name);
      return true;
    }
    return false;
  }

  void define(std::string& name, const onnx::NodeProto& node) {
    if (name.empty()) return;
    Scope& scope = scopes_.back();
    const Definition* earlier = find(name);
    const bool is_last = --scope.pending[name] == 0;
    const bool overwrites = scope.latest.contains(name);
    // Callers know an output by its name, so that stays with the last definition.
    const bool is_result = scope.outputs.contains(name) && scopes_.size() == 1;
    const bool keeps_name = earlier == nullptr ? is_last || !is_result
                                               : is_last && is_result && earlier->maker != nullptr;
    Definition added{keeps_name ? name : unused(name, taken_), &node};
    if (overwrites) require_order(name, *earlier, node);
    if (earlier != nullptr) {
      Breach& breach = report(
          node, format("gives its result the name {}, which another tensor has", quote(name)),
          format("{} becomes {}", keeps_name ? "the other" : "its result",
                 quote(keeps_name ? earlier->name : added.name)));
      breach.tensors = {name};
      breach.stops_every_run = overwrites || std::ranges::count(node.input(), earlier->name) > 0;
    }
    Definition& latest = scope.latest[name] = std::move(added);
    name = latest.name;
  }

  /// A result that is lost unread shows that the two were meant to exist side by side.
  void require_order(const std::string& name, const Definition& earlier,
                     const onnx::NodeProto& node) const {
    const bool is_by_product = earlier.maker != nullptr && earlier.maker->output(0) != earlier.name;
    if ((earlier.is_read || is_by_product) && !scopes_.back().read_early.contains(name)) return;
    throw Error(
        ErrorKind::model,
        format("two tensors are named {}, and the order of the nodes does not tell which is "
               "read where; the second is made by {}",
               quote(name), describe(node)),
        node.name(), {name});
  }

  void copy_outer_tensor(onnx::ValueInfoProto& output, onnx::GraphProto& graph,
                         const onnx::NodeProto& owner) {
    report(owner, format("has a subgraph that returns the outer tensor {}", quote(output.name())),
           "the subgraph returns a copy")
        .tensors = {output.name()};
    onnx::NodeProto& copy = *graph.add_node();
    copy.set_op_type("Identity");
    copy.add_input(output.name());
    output.set_name(unused(output.name(), taken_));
    copy.add_output(output.name());
  }

  void import_domain_of(onnx::NodeProto& node) {
    node.set_domain(normalized_domain(node.domain()));
    if (node.domain().empty() && node.op_type() == "SimplifiedLayerNormalization" &&
        !std::exchange(has_squatter_, true))
      report(node,
             "is ONNX Runtime's own operator in the standard domain, as are any others of its kind",
             {});
    if (node.domain().empty() || !domains_.insert(node.domain()).second) return;
    onnx::OperatorSetIdProto& opset = *model_.add_opset_import();
    opset.set_domain(node.domain());
    opset.set_version(1);
    report(node,
           format("is in the domain {}, which the model does not import", quote(node.domain())),
           "its version 1 is imported");
  }

  std::string unused(const std::string& name, std::unordered_set<std::string>& names) {
    std::string fresh;
    do {
      fresh = format("{}_{}", name, ++copies_.try_emplace(name, 1).first->second);
    } while (!names.insert(fresh).second);
    return fresh;
  }

  Breach& report(const onnx::NodeProto& node, std::string complaint, std::string remedy) {
    return breaches_.emplace_back(describe(node), std::move(complaint), std::move(remedy),
                                  node.name());
  }

  onnx::ModelProto& model_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> copies_;
  std::unordered_set<std::string> domains_;
  bool has_squatter_ = false;
  std::deque<Scope> scopes_;
  std::vector<Breach> breaches_;
};

}  // namespace

std::string describe(const onnx::NodeProto& node) {
  if (!node.name().empty()) return format("{} {}", escape(node.op_type()), quote(node.name()));
  return format("the {} that makes {}", escape(node.op_type()),
                quote(node.output().empty() ? "" : node.output(0)));
}

std::vector<Breach> mend_names(onnx::ModelProto& model) { return NameMender(model).mend(); }

}  // namespace onnxrun
