// Operators that give the same elements another shape. The plan makes them views, so none binds.
#include "kernels/ops/families.h"

namespace onnxrun {

std::vector<Kernel> reshape_kernels() {
  return {
      {"Flatten", nullptr, LayoutPolicy::alias},   {"Identity", nullptr, LayoutPolicy::alias},
      {"Reshape", nullptr, LayoutPolicy::alias},   {"Squeeze", nullptr, LayoutPolicy::alias},
      {"Unsqueeze", nullptr, LayoutPolicy::alias}, {"onnxrun.Align", nullptr, LayoutPolicy::alias},
  };
}

}  // namespace onnxrun
