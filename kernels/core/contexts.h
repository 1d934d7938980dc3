// A node as kernels see it: first when its model is loaded, and then at the sizes of a run.
#pragma once

#include "kernels/core/options.h"
#include "kernels/core/routine.h"
#include "shape/facts/node_view.h"

namespace onnxrun {

/// A node whose implementation is being chosen. That happens when the model is loaded, from the
/// facts that hold in every run. If they do not suffice, it happens again whenever the node is
/// bound.
class PrepareContext : public NodeView {
 public:
  /// `constants` has an entry for each input, or none if the node is being bound.
  PrepareContext(const NodeView& view, const KernelOptions& options,
                 std::span<const Tensor* const> constants = {}, bool makes_output = false)
      : NodeView(view), options_(options), constants_(constants), makes_output_(makes_output) {}

  const KernelOptions& options() const { return options_; }
  /// Its result leaves the graph, and so has to end up row-major.
  bool makes_output() const { return makes_output_; }
  /// Its sizes are then those of one run.
  bool is_being_bound() const { return constants_.empty(); }
  /// Null unless the input is a constant. Its data may be unaligned, in a mapped file.
  const Tensor* constant(size_t i) const { return i < constants_.size() ? constants_[i] : nullptr; }
  /// The shape of weights that are to be packed. Of those that are fed, it throws Undetermined
  /// until the node is bound.
  Shape weights_shape(size_t i) const {
    if (constant(i) == nullptr && !is_being_bound()) throw Undetermined();
    return known(shape(i));
  }

 private:
  const KernelOptions& options_;
  std::span<const Tensor* const> constants_;
  bool makes_output_;
};

/// A node at concrete sizes. Its rule has accepted them, and some output is not empty.
class BindContext : public NodeView {
 public:
  BindContext(const NodeView& view, std::vector<Operand> inputs, std::vector<Operand> outputs,
              Precision precision = Precision::float32)
      : NodeView(view),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        precision_(precision) {}

  /// For products without weights. The others have chosen theirs when they were prepared.
  Precision precision() const { return precision_; }
  const Operand& in(size_t i) const { return inputs_.at(i); }
  const Operand& out(size_t i = 0) const { return outputs_.at(i); }
  std::optional<Operand> optional(size_t i) const {
    return has_input(i) ? std::optional(in(i)) : std::nullopt;
  }
  /// The input if it is present, and else a scalar of that type and value.
  Operand in_or(size_t i, Routine& routine, DType type, double value) const {
    return has_input(i) ? in(i) : routine.scalar(type, value);
  }

  /// The same node, with that input's data lying row-major somewhere else.
  BindContext with_input_at(size_t i, const Place& place) const {
    BindContext moved = *this;
    moved.inputs_.at(i) = Operand::dense(in(i).type, in(i).shape, {}, place);
    return moved;
  }

 private:
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  Precision precision_;
};

}  // namespace onnxrun
