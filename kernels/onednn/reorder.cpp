#include "kernels/onednn/reorder.h"

#include "kernels/onednn/primitive.h"

namespace onnxrun {
namespace {

// Below this a plain loop is done before a primitive could be made.
constexpr int64_t least_elements = 4096;

}  // namespace

bool try_reorder(Routine& routine, const Operand& from, const Operand& to) {
  if (from.type != DType::float32 || to.type != DType::float32 || to.size() < least_elements)
    return false;
  Operand source{from.type, {}, {}, from.place};
  Operand target{to.type, {}, {}, to.place};
  for (const size_t axis : to.layout()) {
    if (to.shape[axis] == 1) continue;
    if (from.strides[axis] <= 0) return false;
    source.strides.push_back(from.strides[axis]);
    target.strides.push_back(to.strides[axis]);
    target.shape.push_back(to.shape[axis]);
  }
  source.shape = target.shape;
  const bool transposes = source.strides.back() != 1;
  if (!transposes || source.rank() > DNNL_MAX_NDIMS || !source.has_layout(source.layout()) ||
      !target.has_layout({})) {
    return false;
  }

  const dnnl::reorder::primitive_desc reorder(cpu_engine(), descriptor(source), cpu_engine(),
                                              descriptor(target), base_attributes(), true);
  if (!reorder || !std::string_view(reorder.impl_info_str()).starts_with("jit")) return false;
  add_primitive(routine, reorder,
                {{DNNL_ARG_FROM, descriptor(source), from.place},
                 {DNNL_ARG_TO, descriptor(target), to.place}});
  return true;
}

}  // namespace onnxrun
