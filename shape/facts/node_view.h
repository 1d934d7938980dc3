// A node as its shape rule sees it: facts in, requirements, facts out.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "graph/core/fault.h"
#include "graph/core/splice.h"
#include "graph/core/text.h"
#include "graph/ir/ir.h"
#include "shape/facts/fact.h"

namespace onnxrun {

/// Thrown when a rule needs a rank or a value that is not known yet. The outputs keep their types.
struct Undetermined : std::exception {};

/// Something a node needs of its sizes, that could be neither proved nor refuted.
struct Requirement {
  enum class Kind {
    equal,
    at_least,
    broadcastable,  ///< Equal, or either is 1.
    stretchable,    ///< Equal, or `a` is 1.
  };

  Kind kind;
  Dim a;
  Dim b;

  bool is_proved() const;
  bool is_refuted() const;

  bool operator==(const Requirement&) const = default;
};

/// Where a rule notes what it leaves to the run.
struct Ledger {
  std::vector<Requirement> open;
  /// Reads the graph as its author would: a size that is computed for a Reshape is meant as a size,
  /// and not as the 0 or -1 that it may come to for tiny inputs. The rule then requires that.
  bool takes_sizes_literally = false;
};

class NodeView {
 public:
  /// An omitted input is null.
  NodeView(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs = {},
           Ledger* ledger = nullptr)
      : node_(node), inputs_(inputs), outputs_(outputs), ledger_(ledger) {}

  /// The same node, seen with other facts.
  NodeView with_inputs(std::span<const Fact* const> inputs) const {
    return {node_, inputs, outputs_, ledger_};
  }

  const Node& node() const { return node_; }
  const Attributes& attributes() const { return node_.attributes; }
  bool takes_sizes_literally() const {
    return ledger_ != nullptr && ledger_->takes_sizes_literally;
  }

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t i) const { return i < inputs_.size() && inputs_[i] != nullptr; }
  bool has_output(size_t i) const { return node_.output(i) != no_value; }
  const Fact& input(size_t i) const;
  DType type(size_t i) const { return input(i).type; }
  const Dims& shape(size_t i) const;
  size_t rank(size_t i) const { return shape(i).size(); }
  const Dim& size(InputAxis at) const { return shape(at.input).at(at.axis); }
  /// The input's name in the operator's specification.
  std::string_view role(size_t i) const;

  /// The values of an integer input. Those that depend on data are unknown Dims.
  Dims integers(size_t i) const;
  /// The one value of an integer input.
  Dim integer(size_t i) const;
  /// Likewise, but floats are truncated.
  Dims whole_numbers(size_t i) const;
  std::vector<double> reals(size_t i) const;
  /// A list that old opsets keep in an attribute and new ones in input `i`, if either is there.
  std::optional<Dims> list(std::string_view attribute, size_t i) const;
  /// Such a list, as axes of a tensor of that rank: counted from the front, and distinct.
  std::optional<std::vector<size_t>> axes(size_t i, size_t of_rank) const;
  /// Attribute "axis", counted from the front of the first input.
  size_t axis() const;

  /// Throws what `fault` returns if the requirement is refuted.
  template <class MakeFault>
  void require(const Requirement& requirement, const MakeFault& fault) const {
    if (!admit(requirement)) throw fault();
  }
  /// `what` names the two, as in "the inner sizes". Returns the simpler of them.
  Dim require_equal(InputAxis a, InputAxis b, std::string_view what) const;
  void require_size(InputAxis at, const Dim& wanted, std::string_view why) const;
  void require_rank(size_t i, size_t wanted) const;
  void require_min_rank(size_t i, size_t least) const;
  void require_single(size_t i) const;
  /// If the input is present.
  void require_shape(size_t i, const Dims& wanted) const;
  /// `what` names the list, as in "shape".
  void require_non_negative(const Dims& sizes, std::string_view what) const;
  /// The size over the divisor, of which it must be a multiple.
  Dim divide(InputAxis at, const Dim& divisor) const;
  /// The inputs from `first` up to `last`, where present, have one type.
  void require_same_type(size_t first = 0, size_t last = SIZE_MAX) const;
  /// Input `i`, if present, has the type of input `other`.
  void require_type_of(size_t i, size_t other) const;
  void require_type(size_t i, bool (*accepts)(DType), std::string_view wanted) const;
  /// If the input is present.
  void require_floating(size_t i) const;
  void require_integer(size_t i) const;
  /// Input `i` broadcasts to `target` without enlarging it.
  void require_stretchable(size_t i, const Dims& target) const;
  /// The shape that these inputs broadcast to, or all of them, without the last `skipped` axes of
  /// each.
  Dims broadcast_inputs(std::span<const size_t> which = {}, size_t skipped = 0) const;

  /// Outputs have the type of the first input until a rule says otherwise.
  void set_type(size_t output, DType type) const;
  void set_shape(size_t output, Dims shape) const;
  void set_fact(size_t output, Fact fact) const;
  /// Gives the output these values, in row-major order, if there are few enough.
  void set_values(size_t output, std::optional<std::vector<Element>> values) const;

  using ValueFunction = std::function<std::optional<Element>(std::vector<int64_t> index)>;
  /// Calls `value` for each index of the output, if that is small and `sources` all have values.
  void compute_values(size_t output, std::initializer_list<size_t> sources,
                      const ValueFunction& value) const;
  /// An element of an input that has values. The index is broadcast.
  const Element& value_at(size_t i, std::span<const int64_t> index) const;

 private:
  bool admit(const Requirement& requirement) const;

  const Node& node_;
  std::span<const Fact* const> inputs_;
  std::span<Fact> outputs_;
  Ledger* ledger_;
};

/// The numbers in `dims`. Throws Undetermined if one is symbolic.
std::vector<int64_t> known(const Dims& dims);

/// Of two Dims that are required to be equal, the one that says more.
Dim simpler(const Dim& a, const Dim& b);

}  // namespace onnxrun
