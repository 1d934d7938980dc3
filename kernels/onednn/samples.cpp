// Runs a node sample by sample, so that one primitive serves every size of the batch.
#include "kernels/onednn/operators.h"

namespace onnxrun::onednn {

bool bind_each_sample(const BindContext& node, Routine& routine,
                      const std::function<bool(const BindContext&, Routine&)>& bind) {
  const auto first_of = [](const Operand& batch) { return batch.sliced(0, 0, 1); };
  const auto step_of = [](const Operand& batch) { return batch.sliced(0, 1, 1).place.offset; };
  std::vector<size_t> batched = {0};
  for (const PostOp& post_op : post_ops(node.node())) {
    if (post_op.residual) batched.push_back(*post_op.residual);
  }
  std::vector<Operand> inputs;
  for (size_t i = 0; i < node.input_count(); ++i) inputs.push_back(node.in(i));
  std::vector<ptrdiff_t> steps(inputs.size());
  for (const size_t i : batched) {
    steps[i] = step_of(node.in(i));
    inputs[i] = first_of(node.in(i));
  }

  Routine one;
  if (!bind(BindContext(node, std::move(inputs), {first_of(node.out())}), one)) return false;
  const int64_t batch = node.out().shape[0];
  const Place scratch =
      routine.temporary(DType::uint8, {static_cast<int64_t>(one.scratch_bytes())}).place;
  routine.flops = one.flops * static_cast<double>(batch);
  routine.backend = one.backend;
  routine.add(one.implementation(), [=, output_step = step_of(node.out())](const Call& call) {
    std::vector<const void*> from(steps.size());
    for (int64_t sample = 0; sample < batch; ++sample) {
      for (size_t i = 0; i < steps.size(); ++i)
        from[i] = static_cast<const std::byte*>(call.inputs[i]) + (sample * steps[i]);
      void* const to = static_cast<std::byte*>(call.outputs[0]) + (sample * output_step);
      one.run({from.data(), &to, call.at(scratch)});
    }
  });
  return true;
}

}  // namespace onnxrun::onednn
