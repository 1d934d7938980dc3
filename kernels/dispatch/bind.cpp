#include "kernels/dispatch/bind.h"

#include <algorithm>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "shape/rules/rule.h"

namespace onnxrun {
namespace {

Operand operand_of(const Fact* fact, std::span<const Layout> layouts, Place::Space space,
                   size_t index) {
  if (fact == nullptr) return {};
  if (!fact->has_known_shape()) return {fact->type};
  Shape shape = numbers(*fact->shape);
  element_count(shape);  // Refuses sizes whose strides would overflow.
  return Operand::dense(fact->type, std::move(shape), layouts.empty() ? Layout{} : layouts[index],
                        {space, index});
}

/// The kernel may count on that, although with strings it is wrapped in one that allocates.
bool are_sizes_known(const Node& node, std::span<const Fact* const> inputs,
                     std::span<const Fact> outputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    // From 2^63 on, they are beyond what a Fact holds.
    const bool is_beyond =
        inputs[i] != nullptr && inputs[i]->type == DType::uint64 && !inputs[i]->values;
    if (is_beyond && node.schema->input(i).decides_sizes) return false;
  }
  return std::ranges::all_of(outputs, &Fact::has_known_shape) || find_kernel(node)->allocates;
}

}  // namespace

Routine bind_kernel(const Dispatch& dispatch, const Node& node, std::span<const Fact* const> inputs,
                    std::span<const Fact> outputs, std::span<const Layout> input_layouts,
                    std::span<const Layout> output_layouts) {
  const Kernel& kernel = *dispatch.kernel;
  std::vector<Operand> in;
  std::vector<Operand> out;
  for (size_t i = 0; i < inputs.size(); ++i)
    in.push_back(operand_of(inputs[i], input_layouts, Place::Space::input, i));
  for (size_t i = 0; i < outputs.size(); ++i)
    out.push_back(operand_of(&outputs[i], output_layouts, Place::Space::output, i));

  if (!kernel.allocates && std::ranges::any_of(outputs, holds_objects, &Fact::type))
    throw Fault::unsupported("gets strings in some runs only");
  if (!are_sizes_known(node, inputs, outputs))
    throw Fault::unsupported("gets sizes in a form that cannot be read");
  Routine routine;
  if (!kernel.allocates && std::ranges::all_of(out, [](const Operand& y) { return y.size() == 0; }))
    return routine;
  const BindContext context(NodeView(node, inputs), std::move(in), std::move(out),
                            dispatch.options.precision);
  if (dispatch.implementation) {
    dispatch.implementation->bind(context, routine);
  } else {
    prepare_and_bind(kernel, dispatch.options, context, routine);
  }
  return routine;
}

std::vector<Tensor> evaluate(const Node& node, std::span<const Fact* const> inputs,
                             std::span<const Tensor* const> tensors,
                             std::span<const Fact> outputs) {
  std::vector<Tensor> results(outputs.size());
  if (std::ranges::all_of(outputs, &Fact::has_known_values)) {
    std::ranges::transform(outputs, results.begin(), &Fact::to_tensor);
    return results;
  }
  const Kernel* kernel = choose_kernel(node, inputs, outputs);
  if (kernel == nullptr) throw Fault::unsupported("cannot be evaluated at these sizes");
  if (kernel->layouts == LayoutPolicy::alias)
    return {tensors[0]->reshaped(numbers(outputs[0].shape.value()))};

  const Routine routine = bind_kernel({kernel}, node, inputs, outputs);
  std::vector<const void*> from;
  std::vector<void*> to;
  for (const Tensor* tensor : tensors) from.push_back(tensor != nullptr ? tensor->data() : nullptr);
  for (size_t i = 0; i < outputs.size() && !kernel->allocates; ++i) {
    results[i] = uninitialized_tensor(outputs[i].type, numbers(outputs[i].shape.value()));
    to.push_back(results[i].mutable_data());
  }
  routine.run({from.data(), to.data(), allocate(routine.scratch_bytes()).get(), results.data()});
  return results;
}

}  // namespace onnxrun
