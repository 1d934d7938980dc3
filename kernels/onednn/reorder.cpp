#include "kernels/onednn/operators.h"

namespace onnxrun::onednn {

bool bind_reorder(const BindContext& node, Routine& routine, Weights* /*weights*/) {
  const Operand& from = node.in(0);
  const Operand& to = node.out();
  // In the order of the target's memory, and without the axes of size 1, of which there may be
  // many.
  Operand source{from.type, {}, {}, from.place};
  for (const size_t axis : to.layout()) {
    if (to.shape[axis] == 1) continue;
    source.shape.push_back(to.shape[axis]);
    source.strides.push_back(from.strides[axis]);
  }
  if (source.rank() == 0 || source.rank() > DNNL_MAX_NDIMS) return false;
  const Operand target = Operand::dense(to.type, source.shape, {}, to.place);
  const dnnl::reorder::primitive_desc reorder(cpu_engine(), descriptor(source), cpu_engine(),
                                              descriptor(target), base_attributes(), true);
  if (!is_fast(reorder)) return false;
  add_primitive(routine, reorder, {argument(DNNL_ARG_FROM, source), argument(DNNL_ARG_TO, target)});
  return true;
}

}  // namespace onnxrun::onednn
