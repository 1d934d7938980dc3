#include "engine/rewrite/verify.h"

#include <stdexcept>
#include <unordered_set>

#include "shape/dim/work_limit.h"

namespace onnxrun {
namespace {

/// The first thing that is wrong with how the nodes are connected, or nothing.
class OrderCheck {
 public:
  explicit OrderCheck(const Model& model) : model_(model) { visit(model.graph); }

  const std::string& fault() const { return fault_; }

 private:
  void visit(const Graph& graph) {
    for (const ValueId id : graph.inputs) make(id);
    for (const Node& node : graph.nodes) {
      if (!node.inputs.empty() && node.inputs.back() == no_value)
        note(describe(node, model_) + " ends in an omitted input");
      for (const ValueId id : node.inputs) read(id);
      for (const Graph& subgraph : node.subgraphs) visit(subgraph);
      for (const ValueId id : node.outputs) make(id);
    }
    for (const ValueId id : graph.outputs) read(id);
  }

  void make(ValueId id) {
    if (id != no_value && !made_.insert(id).second) note(quote(model_.name(id)) + " is made twice");
  }

  void read(ValueId id) {
    if (id != no_value && model_.constant(id) == nullptr && !made_.contains(id))
      note(quote(model_.name(id)) + " is read before it is made");
  }

  void note(std::string fault) {
    if (fault_.empty()) fault_ = std::move(fault);
  }

  const Model& model_;
  std::unordered_set<ValueId> made_;
  std::string fault_;
};

Inference infer(const Model& model) {
  const WorkLimit limit(model);
  Inference facts(model, any_inputs(model).facts);
  facts.run();
  return facts;
}

/// Each inference has symbols of its own, so only numbers can be compared.
bool contradict(const Fact& a, const Fact& b) {
  if (a.type == DType::undefined || b.type == DType::undefined) return false;
  const auto may_be_equal = [](const Dim& x, const Dim& y) {
    return !x.is_number() || !y.is_number() || x == y;
  };
  return a.type != b.type ||
         (a.shape && b.shape && !std::ranges::equal(*a.shape, *b.shape, may_be_equal));
}

}  // namespace

Verifier::Verifier(const Model& model) : model_(model) {
  const Inference facts = infer(model);
  for (const Finding& finding : facts.findings()) faulty_.insert(finding.node->origin);
  for (const ValueId id : model.graph.outputs) outputs_.push_back(facts[id]);
}

void Verifier::verify(std::string_view pass) {
  const auto broken = [&](const std::string& fault) {
    return std::logic_error(format("after the pass {}, {}", pass, fault));
  };
  if (const OrderCheck order(model_); !order.fault().empty()) throw broken(order.fault());
  const Inference facts = infer(model_);
  for (const Finding& finding : facts.findings()) {
    // Folding tells the rules more values, and so may bring a fault of the model's own to light.
    if (faulty_.insert(finding.node->origin).second && pass != "fold")
      throw broken(format("{} {}", describe(*finding.node, model_), finding.fault.what()));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Fact& output = facts[model_.graph.outputs.at(i)];
    if (contradict(outputs_[i], output))
      throw broken(format("output {} is {}, but was {}", i, output, outputs_[i]));
  }
}

}  // namespace onnxrun
