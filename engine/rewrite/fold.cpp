#include <algorithm>
#include <unordered_set>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"
#include "graph/core/limits.h"
#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/dispatch/bind.h"
#include "shape/infer/input_facts.h"

namespace onnxrun {
namespace {

class Folder {
 public:
  Folder(Model& model, bool keeps_quantized)
      : model_(model), facts_(model, any_inputs(model).facts), keeps_quantized_(keeps_quantized) {}

  void run() {
    for (const Value& value : model_.values)
      allowance_ += value.constant ? limits::folded_ratio * value.constant->bytes() : 0;
    fold(model_.graph);
    // A node that could still refuse some input stays, for its rule alone.
    remove_unused(model_.graph, [&](const Node& node) { return proved_.contains(node.origin); });
  }

 private:
  void fold(Graph& graph) {
    std::vector<Node> kept;
    for (Node& node : graph.nodes) fold(std::move(node), kept);
    graph.nodes = std::move(kept);
    rename(graph.outputs);
  }

  void fold(Node node, std::vector<Node>& kept) {
    rename(node.inputs);
    for (Graph& subgraph : node.subgraphs)
      for_each_graph(subgraph, [&](Graph& graph) { rename_all(graph); });
    const bool proved = facts_.visit(node);
    const bool is_sound = std::ranges::all_of(node.outputs, [&](ValueId id) {
      return id != no_value && facts_[id].type != DType::undefined;
    });
    if (is_sound && (try_inline(node, kept) || try_bypass(node) || (proved && try_evaluate(node))))
      return;

    for (Graph& subgraph : node.subgraphs) fold(subgraph);
    for (const ValueId id : node.outputs) {
      if (is_sound && facts_[id].has_known_values())
        replace_by_constant(id, facts_[id].to_tensor());
    }
    if (proved) proved_.insert(node.origin);
    kept.push_back(std::move(node));
  }

  bool try_inline(Node& node, std::vector<Node>& kept) {
    const auto taken = node.is("If") ? facts_.taken_branch(node) : std::nullopt;
    if (!taken) return false;
    Graph& branch = node.subgraphs[*taken];
    for (Node& inner : branch.nodes) fold(std::move(inner), kept);
    rename(branch.outputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) renamed_[node.outputs[i]] = branch.outputs[i];
    return true;
  }

  bool try_bypass(const Node& node) {
    if (node.outputs.size() != 1) return false;
    const bool is_no_op =
        node.is("Identity") || (node.is("Dropout") && node.inputs.size() < 3) ||
        (node.is("Cast") && facts_[node.input(0)].type == facts_[node.output(0)].type);
    if (is_no_op) renamed_[node.output(0)] = node.input(0);
    return is_no_op;
  }

  bool try_evaluate(const Node& node) {
    if (node.has(Trait::random)) return false;
    const Kernel* kernel = find_kernel(node);
    if (keeps_quantized_ && node.is("DequantizeLinear") && size_of(facts_[node.input(0)].type) == 1)
      return false;
    std::vector<const Tensor*> tensors;
    std::vector<Fact> outputs;
    double budget = 1 << 20;  // A Tile or a ConstantOfShape could make a small model huge.
    for (const ValueId id : node.inputs) {
      const Tensor* tensor = tensors.emplace_back(model_.constant(id));
      if (tensor == nullptr && id != no_value) return false;
      if (tensor != nullptr) budget += 4 * static_cast<double>(tensor->bytes());
    }
    try {
      for (const ValueId id : node.outputs) {
        const Fact& fact = outputs.emplace_back(facts_[id]);
        // As constants, these would lose what is known of their contents.
        if (holds_tensors(fact.type) || fact.is_optional) return false;
        if (fact.type == DType::string) return false;  // No budget counts their characters.
        if (fact.has_known_shape()) {
          budget -= static_cast<double>(element_count(numbers(*fact.shape)) * size_of(fact.type));
        } else if (kernel == nullptr || !kernel->allocates) {
          return false;
        }
      }
      if (budget < 0) return false;
      for (const ValueId id : node.inputs) model_.aligned_constant(id);
      const std::vector<Tensor> results = [&] {
        const MemoryBudget limit(std::max<size_t>(allowance_, 1));
        return evaluate(node, facts_.inputs_of(node), tensors, outputs);
      }();
      for (const Tensor& result : results) allowance_ -= std::min(allowance_, result.bytes());
      for (size_t i = 0; i < results.size(); ++i) replace_by_constant(node.outputs[i], results[i]);
      return true;
    } catch (const std::exception&) {
      return false;  // The run that reaches the node will report it, if one ever does.
    }
  }

  void replace_by_constant(ValueId id, const Tensor& tensor) {
    const ValueId constant = model_.add_value(model_.name(id), tensor);
    facts_.set(constant, Fact::of(tensor));
    renamed_[id] = constant;
  }

  void rename(std::vector<ValueId>& ids) const {
    for (ValueId& id : ids) {
      if (const auto found = renamed_.find(id); found != renamed_.end()) id = found->second;
    }
  }

  void rename_all(Graph& graph) const {
    for (Node& node : graph.nodes) rename(node.inputs);
    rename(graph.outputs);
  }

  Model& model_;
  Inference facts_;
  bool keeps_quantized_;
  size_t allowance_ = limits::folded_bytes;
  std::unordered_map<ValueId, ValueId> renamed_;
  std::unordered_set<int32_t> proved_;
};

}  // namespace

void fold(Model& model, bool keeps_quantized) { Folder(model, keeps_quantized).run(); }

}  // namespace onnxrun
