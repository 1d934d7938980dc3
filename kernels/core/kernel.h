// One kernel per operator. Binding it to sizes gives a Routine.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "kernels/core/routine.h"
#include "shape/facts/node_view.h"

namespace onnxrun {

/// A node's constant weights, which its kernel keeps in a format of its own. All callers share it.
class PackedWeights {
 public:
  virtual ~PackedWeights() = default;

  /// Called once, before any run. It lets go of the original, which may lie unaligned in a file.
  virtual void pack() = 0;
  /// Whether it stands in for that input, which then has no address.
  virtual bool holds(size_t input) const { return input == 1; }
  /// Whether the kernel would rather have its data as it comes than in its usual layout.
  virtual bool takes_any_layout() const { return false; }
};

/// One for each input of a node, and null unless that is a constant.
using Constants = std::span<const Tensor* const>;

/// What the user has ruled out.
struct Tuning {
  bool direct_convolution = false;
};

/// A node at concrete sizes. Its rule has accepted them, and some output is not empty.
class BindContext : public NodeView {
 public:
  BindContext(const NodeView& view, std::vector<Operand> inputs, std::vector<Operand> outputs,
              PackedWeights* weights)
      : NodeView(view),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        weights_(weights) {}

  const Operand& in(size_t i) const { return inputs_.at(i); }
  const Operand& out(size_t i = 0) const { return outputs_.at(i); }
  /// Set if the weights have been packed as a T.
  template <class T>
  T* weights() const {
    return dynamic_cast<T*>(weights_);
  }

  std::optional<Operand> optional(size_t i) const {
    return has_input(i) ? std::optional(in(i)) : std::nullopt;
  }
  /// The input if it is present, and else a scalar of that type and value.
  Operand in_or(size_t i, Routine& routine, DType type, double value) const {
    return has_input(i) ? in(i) : routine.scalar(type, value);
  }

 private:
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  PackedWeights* weights_;
};

/// What the layout pass should do about a kernel. Only `row_major` and `alias` are demands; the
/// other kernels accept any layout, and copy if they must.
enum class LayoutPolicy {
  row_major,      ///< Inputs and outputs are row-major.
  channels_last,  ///< It is fastest with its data and its result channels-last.
  follow,         ///< Results do best in the layout of the inputs.
  any_input,      ///< Results are row-major.
  alias,          ///< The result is the memory of input 0, in a layout that suits both shapes.
};

struct Kernel {
  std::string_view op;
  void (*bind)(const BindContext& node, Routine& routine) = nullptr;
  LayoutPolicy layouts = LayoutPolicy::row_major;
  /// Output 0 may take the memory of an input of the same type, shape and layout.
  bool in_place = false;
  /// Output sizes depend on data, so the routine allocates `Call::results`.
  bool allocates = false;
  /// It knows that strings and sequences are not bytes.
  bool takes_objects = false;
  /// Set if the result is a function of each element of input 0. It gives an empty formula if the
  /// facts do not settle one.
  Formula (*formula)(const NodeView& node) = nullptr;
  /// Takes over the weights, or gives null. The facts of `node` hold for every run.
  std::shared_ptr<PackedWeights> (*adopt)(const NodeView& node, Constants constants,
                                          const Tuning& tuning) = nullptr;
};

/// Null for the operators that need none: those that their rule or the engine evaluates.
const Kernel* find_kernel(const Node& node);
/// What the node does to each element of input 0. Empty unless it is such a function.
Formula formula_of(const NodeView& node);
/// Like `find_kernel`, but where the node has strings, a kernel that can deal with those.
const Kernel* choose_kernel(const Node& node, std::span<const Fact* const> inputs,
                            std::span<const Fact> outputs);

/// A kernel that allocates its results, and may be given strings and sequences.
inline Kernel object_kernel(std::string_view op, decltype(Kernel::bind) bind) {
  return {.op = op, .bind = bind, .allocates = true, .takes_objects = true};
}

}  // namespace onnxrun
