#include "engine/run/control_flow.h"

#include <algorithm>

#include "graph/core/memory.h"
#include "graph/core/splice.h"
#include "graph/core/types.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

bool is_true(const Tensor& condition) {
  if (condition.size() != 1)
    throw Fault(format("needs one value as its condition, but has {}", condition.size()));
  return read_element<bool>(condition.type(), condition.data(), 0);
}

using Tensors = std::vector<Tensor>;

/// Even empty tensors fill the memory in the end.
void collect(Tensor item, Tensors& items) {
  MemoryBudget::require_room(items.size() * sizeof(Tensor));
  items.push_back(std::move(item));
}

/// The subgraph that a node runs over and over.
class Body {
 public:
  Body(const Step& step, std::span<Context> contexts, std::span<const Tensor> inputs,
       const Supervisor& supervisor, Profile* profile)
      : supervisor_(supervisor),
        profile_(profile),
        plan_(step.subplans[step.node.subgraph_index("body")]),
        context_(contexts[step.node.subgraph_index("body")]),
        feeds_(plan_.inputs.size()) {
    std::ranges::copy_backward(inputs.subspan(step.node.inputs.size()), feeds_.end());
  }

  Tensor& feed(size_t i) { return feeds_[i]; }
  const Tensors& feeds() const { return feeds_; }

  /// Runs once. The `count` feeds from `first` on are used up, and the results from `first_result`
  /// on take their places.
  Tensors run(size_t first = 0, size_t count = 0, size_t first_result = 0) {
    const std::span carried = std::span(feeds_).subspan(first, count);
    types_.resize(count);
    std::ranges::transform(carried, types_.begin(), &Tensor::type);
    Tensors results = context_.run_nested(feeds_, first, count, supervisor_, profile_);
    for (size_t i = 0; i < count; ++i) {
      carried[i] = std::move(results[first_result + i]);
      const DType type = carried[i].type();
      if (type != types_[i] && type != DType::undefined && types_[i] != DType::undefined)
        throw Fault(format("carries {} into its body, but gets {} back", types_[i], type));
    }
    return results;
  }

  /// The values of an output over all iterations. With none, only the sizes that are the same in
  /// every run are known, and those that it shares with one of `examples` of the feeds.
  Tensor stacked(size_t output, const Tensors& items, int64_t axis = 0,
                 std::span<const Tensor> examples = {}) const {
    if (!items.empty()) return stack(items, axis);
    const Fact& item = plan_.slots[plan_.outputs[output]].fact;
    if (item.type == DType::undefined) throw Fault("ran no iteration, so its results have no type");
    Shape shape;
    for (const Dim& size : item.shape.value_or(Dims{}))
      shape.push_back(size.is_number() ? size.number() : size_among(size, examples));
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(normalize_axis(axis, shape.size() + 1)), 0);
    return {item.type, shape};
  }

 private:
  int64_t size_among(const Dim& size, std::span<const Tensor> examples) const {
    for (size_t i = 0; i < examples.size(); ++i) {
      const Dims sizes = plan_.slots[plan_.inputs[i]].fact.shape.value_or(Dims{});
      const size_t axis = std::ranges::find(sizes, size) - sizes.begin();
      if (axis < sizes.size() && sizes.size() == examples[i].shape().size())
        return examples[i].shape()[axis];
    }
    return 0;
  }

  const Supervisor& supervisor_;
  Profile* profile_;
  const Plan& plan_;
  Context& context_;
  Tensors feeds_;  ///< Its own inputs, and then what it captures.
  std::vector<DType> types_;
};

Tensors run_loop(const Node& node, Body& body, std::span<Tensor> inputs) {
  const bool counted = node.input(0) != no_value;
  const int64_t limit =
      counted ? read_element<int64_t>(inputs[0].type(), inputs[0].data(), 0) : INT64_MAX;
  bool proceed = node.input(1) == no_value || is_true(inputs[1]);
  // The specification has a loop with a count and no condition ignore what its body says.
  const bool heeds_body = !counted || node.input(1) != no_value;

  int64_t iteration = 0;
  body.feed(0) = Tensor::borrow(DType::int64, {}, &iteration);
  body.feed(1) = Tensor::borrow(DType::boolean, {}, &proceed);
  const size_t carried = std::max<size_t>(node.inputs.size(), 2) - 2;
  for (size_t i = 2; i < node.inputs.size(); ++i) body.feed(i) = std::move(inputs[i]);

  std::vector<Tensors> scans(std::max(node.outputs.size(), carried) - carried);
  for (; proceed && iteration < limit; ++iteration) {
    Tensors results = body.run(2, carried, 1);
    if (heeds_body) proceed = is_true(results[0]);
    for (size_t i = 0; i < scans.size(); ++i)
      collect(std::move(results[1 + carried + i]), scans[i]);
  }

  Tensors outputs;
  for (size_t i = 2; i < 2 + carried; ++i)
    outputs.push_back(iteration == 0 ? clone(body.feed(i)) : body.feed(i));
  for (size_t i = 0; i < scans.size(); ++i)
    outputs.push_back(body.stacked(1 + carried + i, scans[i]));
  return outputs;
}

/// `inputs` is the states and then what is scanned, of which it takes the first `length` positions.
Tensors run_scan(const Scanning& scan, Body& body, std::span<Tensor> inputs,
                 std::optional<int64_t> length = {}) {
  const auto scanned = inputs.subspan(scan.states);
  const auto axis_of = [&](size_t i) {
    return normalize_axis(scan.inputs[i].axis, scanned[i].shape().size());
  };
  const int64_t trips = length.value_or(scanned[0].shape()[axis_of(0)]);
  for (size_t i = 0; i < scan.states; ++i) body.feed(i) = std::move(inputs[i]);

  std::vector<Tensors> scans(scan.outputs.size());
  for (int64_t trip = 0; trip < trips; ++trip) {
    for (size_t i = 0; i < scan.inputs.size(); ++i)
      body.feed(scan.states + i) =
          take_one(scanned[i], axis_of(i), scan.inputs[i].is_reversed ? trips - 1 - trip : trip);
    Tensors results = body.run(0, scan.states);
    for (size_t i = 0; i < scans.size(); ++i)
      collect(std::move(results[scan.states + i]), scans[i]);
  }

  // Even with nothing to scan, the shape that a slice would have tells the sizes of the results.
  for (size_t i = 0; trips == 0 && i < scan.inputs.size(); ++i) {
    Shape shape = scanned[i].shape();
    shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis_of(i)));
    body.feed(scan.states + i) = Tensor::borrow(scanned[i].type(), shape, nullptr);
  }

  Tensors outputs;
  for (size_t i = 0; i < scan.states; ++i)
    outputs.push_back(trips == 0 ? clone(body.feed(i)) : body.feed(i));
  for (size_t i = 0; i < scans.size(); ++i) {
    if (scan.outputs[i].is_reversed) std::ranges::reverse(scans[i]);
    outputs.push_back(body.stacked(scan.states + i, scans[i], scan.outputs[i].axis, body.feeds()));
  }
  return outputs;
}

/// Fills up the results of short samples with zeros.
void pad_to(int64_t length, Tensors& samples) {
  // A sample that ran no iteration may not know the sizes of an item.
  const Tensor model =
      std::ranges::max(samples, {}, [](const Tensor& sample) { return sample.shape()[0]; });
  for (Tensor& sample : samples) {
    Shape rest = model.shape();
    rest[0] = length - sample.shape()[0];
    const Tensor zeros(model.type(), rest);
    sample = rest[0] == length ? zeros : concatenate(Tensors{sample, zeros}, 0);
  }
}

/// Opset 8 scans each sample by itself.
Tensors run_batched_scan(const Scanning& scan, Body& body, const Tensor& lengths,
                         std::span<const Tensor> inputs) {
  const int64_t batch = inputs.back().shape()[0];
  const int64_t longest = inputs.back().shape()[1];
  if (batch == 0) throw Fault::unsupported("is not supported for an empty batch");
  std::vector<Tensors> columns(scan.states + scan.outputs.size());
  for (int64_t sample = 0; sample < batch; ++sample) {
    const int64_t length = lengths.size() > 0
                               ? read_element<int64_t>(lengths.type(), lengths.data(), sample)
                               : longest;
    if (length < 0 || length > longest)
      throw Fault::in_data(format("got the length {} for a sequence of {}", length, longest), 0);
    Tensors own;
    for (const Tensor& input : inputs) own.push_back(take_one(input, 0, sample));
    for (size_t i = 0; const Tensor& result : run_scan(scan, body, own, length))
      columns[i++].push_back(result);
  }
  for (Tensors& column : std::span(columns).subspan(scan.states)) pad_to(longest, column);
  Tensors outputs;
  for (const Tensors& column : columns) outputs.push_back(stack(column, 0));
  return outputs;
}

Tensors run_map(const Node& node, Body& body, std::span<const Tensor> inputs) {
  std::vector<Tensors> columns(node.outputs.size());
  for (int64_t item = 0; item < inputs[0].size(); ++item) {
    for (size_t i = 0; i < inputs.size(); ++i)
      body.feed(i) =
          inputs[i].type() == DType::sequence ? inputs[i].values<Tensor>()[item] : inputs[i];
    Tensors results = body.run();
    for (size_t i = 0; i < columns.size(); ++i) {
      if (results[i].type() == DType::undefined || holds_tensors(results[i].type()))
        throw Fault("can collect only tensors");
      columns[i].push_back(std::move(results[i]));
    }
  }
  Tensors outputs(columns.size());
  std::ranges::transform(columns, outputs.begin(), Tensor::sequence);
  return outputs;
}

}  // namespace

Tensors run_subgraphs(const Step& step, std::span<Context> contexts, std::span<Tensor> inputs,
                      const Supervisor& supervisor, Profile* profile) {
  const Node& node = step.node;
  if (node.is("If")) {
    const size_t branch = node.subgraph_index(is_true(inputs[0]) ? "then_branch" : "else_branch");
    return contexts[branch].run_nested(inputs.subspan(1), 0, inputs.size() - 1, supervisor,
                                       profile);
  }
  Body body(step, contexts, inputs, supervisor, profile);
  const auto own = inputs.first(node.inputs.size());
  if (node.is("Loop")) return run_loop(node, body, own);
  if (node.is("SequenceMap")) return run_map(node, body, own);
  const Scanning scan = scanning(node);
  return scan.is_batched ? run_batched_scan(scan, body, own[0], own.subspan(1))
                         : run_scan(scan, body, own);
}

}  // namespace onnxrun
