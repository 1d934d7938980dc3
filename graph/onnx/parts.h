// The nodes that take the place of one that is lowered.
#pragma once

#include "graph/onnx/lower.h"

namespace onnxrun {

class Parts {
 public:
  using Settings = std::vector<std::pair<std::string, Attributes::Entry>>;

  Parts(Model& model, const NewOrigin& new_origin, const Node& whole, std::vector<Node>& nodes)
      : model_(model),
        new_origin_(new_origin),
        whole_(whole),
        nodes_(nodes),
        first_(nodes.size()) {}

  const Node& whole() const { return whole_; }
  ValueId input(size_t i) const { return whole_.input(i); }
  bool has(size_t i) const { return input(i) != no_value; }
  const Attributes& given() const { return whole_.attributes; }
  /// Those of the whole's attributes that have these names.
  Settings given(std::initializer_list<std::string_view> names) const;

  /// `op` is qualified by its domain, and is meant as of the newest opset.
  Node& add_node(std::string_view op, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
                 const Settings& settings = {});
  /// Returns its one output.
  ValueId add(std::string_view op, std::vector<ValueId> inputs, const Settings& settings = {});

  ValueId new_value(std::string_view what, std::optional<Tensor> constant = {});
  ValueId constant(Tensor tensor) { return new_value("constant", std::move(tensor)); }
  ValueId integers(const std::vector<int64_t>& values);
  ValueId integer(int64_t value);
  /// A scalar of the type of `like`.
  ValueId number(float value, ValueId like);
  ValueId cast(ValueId x, DType type);
  /// It also refuses a result that has grown by a broadcast which the whole does not allow.
  ValueId shaped_like(ValueId x, ValueId like);

  /// Makes the value an output of the whole, if that has one at this position.
  void give(size_t output, ValueId id);
  /// Leaves each output that no part makes to a node that is refused if anything needs it.
  void refuse_other_outputs();

 private:
  Model& model_;
  const NewOrigin& new_origin_;
  const Node& whole_;
  std::vector<Node>& nodes_;
  size_t first_;
};

}  // namespace onnxrun
