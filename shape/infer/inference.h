// Runs the rules over a model, subgraphs included.
#pragma once

#include <map>
#include <vector>

#include "shape/facts/node_view.h"
#include "shape/infer/input_facts.h"

namespace onnxrun {

/// Whether a node runs when the model does.
enum class Reach { always, sometimes, never };

struct Finding {
  const Node* node;
  Fault fault;
  Reach reach;
};

/// A requirement that is left to the run.
struct Condition {
  const Node* node;
  Requirement requirement;
  Reach reach;
};

/// Facts by value, such as a run has seen.
using Observations = std::map<ValueId, Fact>;

/// A node that fails, and all that depends on it, has outputs of which nothing is known. So each
/// independent fault is found once, at its cause.
class Inference {
 public:
  /// `inputs` is in the order of the graph's inputs. `observed` overrides what the rules say.
  Inference(const Model& model, const std::vector<Fact>& inputs, Observations observed = {});

  /// For inputs as their author meant them, it also reads Reshape targets as the author would.
  Inference(const Model& model, const InputFacts& inputs);

  /// May give a node to take the place of the one that is about to be visited.
  using Substitution = std::function<std::optional<Node>(const Node&, Reach)>;

  /// Visits every node.
  Inference& run(Substitution substitution = {});

  /// Works out the node's outputs. Returns whether its rule proved that no run can object to it.
  bool visit(const Node& node, Reach reach = Reach::always);

  const Fact& operator[](ValueId id) const { return facts_[id]; }
  void set(ValueId id, Fact fact);
  /// Null for omitted inputs.
  std::vector<const Fact*> inputs_of(const Node& node) const;

  const std::vector<Finding>& findings() const { return findings_; }
  const std::vector<Condition>& conditions() const { return conditions_; }
  /// The first fault that stops every run, or null.
  const Finding* fatal_finding() const;

  /// The node, or what took its place in the last run.
  const Node& as_judged(const Node& node) const;

  /// The branch that an If is known to take, or nothing.
  std::optional<size_t> taken_branch(const Node& node) const;

 private:
  /// Returns whether a run may get through the graph.
  bool visit(const Graph& graph, Reach reach);

  // See subgraphs.cpp.
  void visit_if(const Node& node, Reach reach, std::vector<Fact>& outputs);
  void visit_loop(const Node& node, Reach reach, std::vector<Fact>& outputs);
  void visit_scan(const Node& node, Reach reach, std::vector<Fact>& outputs);
  void visit_map(const Node& node, Reach reach, std::vector<Fact>& outputs);
  /// Visits a body until its facts hold for every iteration, and returns those of what it carries.
  /// It takes these from its input `first_input` on, and gives them back from `first_output` on.
  std::vector<Fact> iterate(const Graph& body, const std::vector<Fact>& initial, size_t first_input,
                            size_t first_output, bool is_sure_to_run, Reach reach);
  Dim trip_count(const Node& loop, const Graph& body) const;

  const Model& model_;
  Observations observed_;
  bool takes_sizes_literally_ = false;
  Substitution substitution_;
  std::map<const Node*, Node> substitutes_;
  std::vector<Fact> facts_;
  std::vector<Finding> findings_;
  std::vector<Condition> conditions_;
};

}  // namespace onnxrun
