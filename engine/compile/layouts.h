// Chooses each tensor's layout. Since a layout is just an order of axes, a Transpose costs nothing
// and a copy is made only where some kernel needs an order that the data does not have.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/core/kernel.h"

namespace onnxrun {

struct LayoutChoice {
  /// The layout that each input must be given in, if it matters.
  std::vector<std::optional<Layout>> inputs;
  std::vector<Layout> outputs;
  /// The output is the memory of input 0.
  bool is_view = false;
};

/// The facts hold for every run. `current` has the layouts that the inputs come in.
LayoutChoice choose_layouts(const NodeView& node, const Kernel& kernel,
                            std::span<const Layout> current, std::span<const Fact> outputs);

/// The choice without optimisation.
LayoutChoice row_major_layouts(const Node& node, const Kernel& kernel);

/// Whether the two put a tensor's elements in the same order. Axes of size 1 make no difference.
bool same_order(const Fact& fact, const Layout& a, const Layout& b);

}  // namespace onnxrun
