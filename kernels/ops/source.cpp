// Operators that make a tensor out of sizes.
#include <algorithm>

#include "graph/core/types.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

void eye_like(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  const int64_t k = std::clamp(node.attributes().integer("k"), -y.shape[0], y.shape[1]);
  Operand diagonal = y.sliced(k < 0 ? 0 : 1, std::abs(k), y.shape[k < 0 ? 0 : 1] - std::abs(k));
  diagonal.shape = {std::ranges::min(diagonal.shape)};
  diagonal.strides = {y.strides[0] + y.strides[1]};
  routine.copy(routine.scalar(y.type, 0), y);
  routine.copy(routine.scalar(y.type, 1), diagonal);
}

void constant_of_shape(const BindContext& node, Routine& routine) {
  const auto* value = node.attributes().find<Tensor>("value");
  routine.copy(value != nullptr ? routine.constant(*value) : routine.scalar(DType::float32, 0),
               node.out());
}

template <class T>
void add_range(const BindContext& node, Routine& routine) {
  const Operand start = routine.read_as(node.in(0), dtype_of<T>);
  const Operand delta = routine.read_as(node.in(2), dtype_of<T>);
  routine.write_as(node.out(), dtype_of<T>, {}, [&](const Operand& y) {
    routine.add("loop", [=](const Call& call) {
      for (int64_t i = 0; i < y.shape[0]; ++i) {
        call.at<T>(y.place)[i] =
            *call.at<T>(start.place) + (static_cast<T>(i) * *call.at<T>(delta.place));
      }
    });
  });
}

void range(const BindContext& node, Routine& routine) {
  return is_floating(node.type(0)) ? add_range<double>(node, routine)
                                   : add_range<int64_t>(node, routine);
}

}  // namespace

std::vector<Kernel> source_kernels() {
  return {
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like, LayoutPolicy::any_input},
      {"Range", range},
  };
}

}  // namespace onnxrun
