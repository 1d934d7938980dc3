#include "engine/control_flow.h"

#include <algorithm>

#include "graph/types.h"

namespace onnxrun {
namespace {

bool is_true(const Tensor& condition) {
  if (condition.size() != 1)
    throw Fault(format("needs one value as its condition, but has {}", condition.size()));
  return read_element<bool>(condition.type(), condition.data(), 0);
}

/// With no iteration, only the sizes that are the same in every run are known.
Tensor no_items(const Fact& item) {
  if (item.type == DType::undefined) throw Fault("ran no iteration, so its results have no type");
  Shape shape = {0};
  for (const Dim& size : item.shape.value_or(Dims{}))
    shape.push_back(size.is_number() ? size.number() : 0);
  return {item.type, shape};
}

Tensor stack(const std::vector<Tensor>& items) {
  Shape shape = items[0].shape();
  shape.insert(shape.begin(), std::ssize(items));
  Tensor result = uninitialized_tensor(items[0].type(), shape);
  auto* next = static_cast<std::byte*>(result.mutable_data());
  for (const Tensor& item : items) {
    if (item.shape() != items[0].shape() || item.type() != result.type()) {
      throw Fault(format("cannot stack {}{} from one iteration on {}{} from the first", item.type(),
                         item.shape(), result.type(), items[0].shape()));
    }
    next = std::copy_n(static_cast<const std::byte*>(item.data()), item.bytes(), next);
  }
  return result;
}

}  // namespace

std::vector<Tensor> run_if(const Step& step, std::span<Context> branches,
                           std::span<const Tensor> inputs) {
  const size_t taken = step.node.subgraph_index(is_true(inputs[0]) ? "then_branch" : "else_branch");
  return branches[taken].run(inputs.subspan(1));
}

std::vector<Tensor> run_loop(const Step& step, std::span<Context> bodies,
                             std::span<const Tensor> inputs) {
  const Node& node = step.node;
  const size_t body = node.subgraph_index("body");
  const bool counted = node.input(0) != no_value;
  const int64_t limit =
      counted ? read_element<int64_t>(inputs[0].type(), inputs[0].data(), 0) : INT64_MAX;
  bool proceed = node.input(1) == no_value || is_true(inputs[1]);
  // The specification has a loop with a count and no condition ignore what its body says.
  const bool heeds_body = !counted || node.input(1) != no_value;

  // The body takes the iteration, the condition, what is carried and what is captured.
  int64_t iteration = 0;
  std::vector<Tensor> feeds = {Tensor::borrow(DType::int64, {}, &iteration),
                               Tensor::borrow(DType::boolean, {}, &proceed)};
  const auto rest = inputs.subspan(std::min<size_t>(node.inputs.size(), 2));
  feeds.insert(feeds.end(), rest.begin(), rest.end());
  const size_t carried = std::max<size_t>(node.inputs.size(), 2) - 2;
  std::vector<std::vector<Tensor>> scans(std::max(node.outputs.size(), carried) - carried);

  for (; proceed && iteration < limit; ++iteration) {
    std::vector<Tensor> results = bodies[body].run(feeds);
    if (heeds_body) proceed = is_true(results[0]);
    for (size_t i = 0; i < carried; ++i) {
      if (results[1 + i].type() != feeds[2 + i].type()) {
        throw Fault(format("carries {} into its body, but gets {} back", feeds[2 + i].type(),
                           results[1 + i].type()));
      }
      feeds[2 + i] = std::move(results[1 + i]);
    }
    for (size_t i = 0; i < scans.size(); ++i)
      scans[i].push_back(std::move(results[1 + carried + i]));
  }

  std::vector<Tensor> outputs;
  for (size_t i = 0; i < carried; ++i)
    outputs.push_back(iteration == 0 ? clone(feeds[2 + i]) : feeds[2 + i]);
  const Plan& plan = step.subplans[body];
  for (size_t i = 0; i < scans.size(); ++i) {
    outputs.push_back(iteration == 0 ? no_items(plan.slots[plan.outputs[1 + carried + i]].fact)
                                     : stack(scans[i]));
  }
  return outputs;
}

}  // namespace onnxrun
