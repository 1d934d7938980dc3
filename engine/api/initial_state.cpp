#include "engine/api/initial_state.h"

#include <algorithm>

#include "shape/dim/work_limit.h"
#include "shape/infer/inference.h"
#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

/// The size of an axis of that name among the feeds.
std::optional<int64_t> size_named(const Model& model, const std::string& name, const Feeds& feeds) {
  for (const ValueId id : model.graph.inputs) {
    const Tensor* feed = feeds.find(model.name(id));
    const auto& declared = model.values[id].declared.shape;
    if (name.empty() || feed == nullptr || !declared || declared->size() != feed->shape().size())
      continue;
    const size_t axis = std::ranges::find(*declared, name, &DeclaredDim::name) - declared->begin();
    if (axis < declared->size()) return feed->shape()[axis];
  }
  return std::nullopt;
}

/// Puts a number in the place of each symbol that some node ties to one. Returns whether any is.
bool take_required_sizes(const Model& model, std::vector<Fact>& inputs) {
  const WorkLimit limit(model);
  Inference facts(model, inputs);
  bool has_learnt = false;
  for (const Condition& condition : facts.run().conditions()) {
    const auto [kind, a, b] = cancelled(condition.requirement);
    if (condition.reach == Reach::never || kind != Requirement::Kind::equal || !a.is_symbol() ||
        !b.is_number())
      continue;
    for (Fact& input : inputs) {
      if (!input.shape) continue;
      has_learnt |= std::ranges::count(*input.shape, a) > 0;
      std::ranges::replace(*input.shape, a, b);
    }
  }
  return has_learnt;
}

}  // namespace

void add_initial_state(const Model& model, const std::vector<CarriedInput>& missing, Feeds& feeds) {
  const auto value_of = [&](size_t input) -> const Value& {
    return model.values[model.graph.inputs[input]];
  };
  // Each axis has a symbol of its own: the builder of onnxruntime-genai calls the size of every
  // head kv_cache_dim, although layers may differ in it.
  std::vector<Fact> inputs = any_inputs(model).facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* feed = feeds.find(value_of(i).name);
    if (feed != nullptr && inputs[i].shape && inputs[i].shape->size() == feed->shape().size())
      inputs[i].shape = to_dims(feed->shape());
  }

  std::vector<size_t> tensors;
  for (const auto [input, growing_axis] : missing) {
    const Declaration& declared = value_of(input).declared;
    if (!declared.is_plain()) {
      feeds.set(value_of(input).name, declared.is_optional ? Tensor() : Tensor::sequence({}));
      continue;
    }
    tensors.push_back(input);
    for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis) {
      const DeclaredDim& dim = (*declared.shape)[axis];
      const auto size = axis == growing_axis ? 0 : size_named(model, dim.name, feeds);
      if (size && !dim.is_fixed()) inputs[input].shape->at(axis) = *size;
    }
  }

  for (const size_t input : tensors) {
    const Value& value = value_of(input);
    while (!inputs[input].has_known_shape()) {
      if (take_required_sizes(model, inputs)) continue;
      throw Error(ErrorKind::argument,
                  format("the feeds do not tell the sizes of {} ({}); feed it in the first run",
                         quote(value.name), value.declared),
                  {}, {value.name});
    }
    feeds.set(value.name, Tensor(value.declared.type, numbers(inputs[input].shape.value())));
  }
}

}  // namespace onnxrun
