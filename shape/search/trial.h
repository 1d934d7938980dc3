// One inference over a model, with one edit chosen for each node that could have any.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "shape/search/edit.h"

namespace onnxrun {

/// What all trials of one model share.
struct Subject {
  explicit Subject(const Model& of);

  const Model& model;
  std::unordered_set<const Node*> live;
  /// Each node's place in the order of execution.
  std::unordered_map<const Node*, size_t> positions;
  /// False if the outputs were declared before the user freed an axis.
  bool trusts_fixed_outputs = true;
};

/// A traced size that no edit could free, and that stays a number.
struct Pin {
  int64_t size;
  /// Null if it is an output that no node makes.
  const Node* obstacle;
  /// "h is 13 to 16"
  std::string demand;
};

Problem pin_problem(const Pin& pin, const Model& model);

/// What a trial supposes about the inputs' sizes.
struct Hypothesis {
  Trace trace;
  std::map<std::string, Pin> pinned;
};

/// Which of its possible edits a node gets. Those that are not listed get their cheapest.
using Choices = std::map<const Node*, size_t>;

struct Site {
  const Node* node;
  std::vector<Edit> edits;
  size_t chosen;

  const Edit& edit() const { return edits[chosen]; }
};

struct Defect {
  enum class Kind {
    fault,   ///< A node fails.
    frozen,  ///< A node ties a dynamic size to a number.
    doubt,   ///< Something unlikely, such as an output that differs from its declaration.
  };

  Kind kind;
  size_t position;
  /// The tensor that shows it.
  ValueId value;
  /// What has to hold for it to do no harm, if that ties a dynamic size to a number.
  std::optional<Requirement> evidence;
};

/// Less is better.
struct Score {
  size_t faults = 0;
  /// Tensors without a closed form. Behind them, nothing can be proved.
  size_t unknowns = 0;
  /// Axes of outputs that do not have the size of the input axis whose name they bear.
  size_t broken_names = 0;
  size_t frozen_symbols = 0;
  size_t doubts = 0;
  int cost = 0;

  auto operator<=>(const Score&) const = default;
};

class Trial {
 public:
  Trial(const Subject& subject, Hypothesis hypothesis, Choices choices);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  const Hypothesis& hypothesis() const { return hypothesis_; }
  const Choices& choices() const { return choices_; }
  const InputFacts& inputs() const { return inputs_; }
  const Inference& facts() const { return facts_; }
  const History& history() const { return history_; }
  /// These two are in the order of execution.
  const std::vector<Site>& sites() const { return sites_; }
  const std::vector<Defect>& defects() const { return defects_; }
  const Score& score() const { return score_; }

  /// The sites whose node is changed.
  std::vector<const Site*> changes() const;
  /// "target [1, -1]"
  std::string describe_written(const Site& site) const;
  /// "target [1, -1] becomes [batch, -1]"
  std::string describe_change(const Site& site) const;
  /// Equal for two trials that make the same changes.
  std::string summary() const;

 private:
  std::optional<Node> choose(const Node& node, Reach reach);
  void note_traced_sizes(ValueId id, size_t most_symbols = SIZE_MAX);
  void judge_nodes(const Subject& subject);
  void judge_pool(const Node& pool, size_t position);
  void judge_output_shape(const Node& node, size_t position);
  /// The number that an operand's size was in the traced run, if a Slice with a constant end caps
  /// it. Else the size itself.
  Dim at_its_end(const Dim& size, const Node& reader) const;
  void judge_outputs(const Subject& subject);
  void add_up();

  const Model& model_;
  Hypothesis hypothesis_;
  Choices choices_;
  InputFacts inputs_;
  Inference facts_;
  History history_;
  Dims traced_sizes_;
  ValueId latest_result_ = no_value;
  /// The Gathers and Slices that may run.
  std::set<const Node*> selectors_;
  /// Likewise the nodes that force any input into their own sizes.
  std::set<const Node*> resizers_;
  std::vector<const Node*> large_pools_;
  ValueId next_value_;
  std::vector<Site> sites_;
  std::vector<Defect> defects_;
  Score score_;
};

}  // namespace onnxrun
