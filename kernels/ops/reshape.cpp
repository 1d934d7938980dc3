// Operators that give the same elements another shape, which the planner makes views, and the copy
// that it adds where a view cannot serve.
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

void reorder(const BindContext& node, Routine& routine) { routine.copy(node.in(0), node.out()); }

}  // namespace

std::vector<Kernel> reshape_kernels() {
  return {
      {"Flatten", nullptr, LayoutPolicy::alias},
      {"Identity", nullptr, LayoutPolicy::alias},
      {"Reshape", nullptr, LayoutPolicy::alias},
      {"Squeeze", nullptr, LayoutPolicy::alias},
      {"Unsqueeze", nullptr, LayoutPolicy::alias},
      {"onnxrun.Align", nullptr, LayoutPolicy::alias},
      {"onnxrun.Reorder", reorder, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
