// An operator's row in a table of kernels. Binding a kernel to a node's sizes gives a Routine.
#pragma once

#include "kernels/core/implementation.h"

namespace onnxrun {

/// What the planner should do about a kernel's layouts. Only `row_major` and `alias` are demands.
/// The other kernels accept any layout, and copy if they must.
enum class LayoutPolicy {
  row_major,      ///< Inputs and outputs are row-major.
  channels_last,  ///< It is fastest with its data and its result channels-last.
  follow,         ///< Results do best in the layout of the inputs.
  any_input,      ///< Results are row-major.
  alias,          ///< The result is the memory of input 0, in a layout that suits both shapes.
};

using Bind = void (*)(const BindContext& node, Routine& routine);
/// Gives null unless the implementation suits the node, the CPU and the options. It may also throw
/// Undetermined, as a NodeView does for a rank that is not known yet. The node's rule has stopped
/// at such a rank too, so packing may rely only on what that rule checks earlier.
using Prepare = Prepared (*)(const PrepareContext& node);

struct Kernel {
  std::string_view op;
  /// Serves every node that none of the `implementations` takes.
  Bind bind = nullptr;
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
  /// The native ones. The first that suits a node is taken.
  std::vector<Prepare> implementations = {};
};

inline Kernel choice_of(std::string_view op, LayoutPolicy layouts,
                        std::vector<Prepare> implementations, Bind otherwise = nullptr) {
  return {.op = op,
          .bind = otherwise,
          .layouts = layouts,
          .implementations = std::move(implementations)};
}

/// A kernel that allocates its results, and may be given strings and sequences.
inline Kernel object_kernel(std::string_view op, Bind bind) {
  return {.op = op, .bind = bind, .allocates = true, .takes_objects = true};
}

/// A kernel that may be given strings, and builds a table or a regular expression when its model is
/// loaded. If that fails, it fails again when the node is bound.
template <Binder (*build)(const PrepareContext&)>
Kernel table_kernel(std::string_view op, bool allocates = false) {
  return {
      .op = op,
      .bind = [](const BindContext& node, Routine& routine) { build({node, {}})(node, routine); },
      .allocates = allocates,
      .takes_objects = true,
      .implementations = {
          [](const PrepareContext& node) { return implementation_of(build(node)); }}};
}

}  // namespace onnxrun
