#include "engine/run/shortage.h"

#include <algorithm>
#include <ranges>

#include "graph/core/text.h"

namespace onnxrun {
namespace {

/// Whether the step runs one of its subgraphs, whatever the data is.
bool surely_enters(const Plan& plan, const Step& step) {
  if (step.kind != Step::Kind::control) return false;
  if (!step.node.is("Loop")) return step.node.is("If");
  const auto allows_a_trip = [&](SlotId id) {
    if (id == no_slot) return true;
    const auto& values = plan.slots[id].fact.values;
    return values && values->size() == 1 && provably_at_least(values->front().numerator, 1);
  };
  return std::ranges::all_of(step.inputs | std::views::take(2), allows_a_trip);
}

/// The least that a plan needs at the sizes of some feeds, from its symbolic shapes alone.
class Forecast {
 public:
  Forecast(const Plan& plan, std::span<const Tensor> feeds) {
    for (size_t i = 0; i < feeds.size(); ++i) {
      const Dims sizes = plan.slots[plan.inputs[i]].fact.shape.value_or(Dims{});
      for (size_t axis = 0; axis < std::min(sizes.size(), feeds[i].shape().size()); ++axis)
        sizes_.emplace_back(sizes[axis], feeds[i].shape()[axis]);
    }
  }

  /// The most bytes that are live at one step. It adds the tensors that it has counted.
  size_t peak(const Plan& plan, std::vector<SizedTensor>& tensors) const {
    std::vector<size_t> bytes(plan.slots.size());
    size_t live = 0;
    size_t most = 0;
    for (const Step& step : plan.steps) {
      size_t made = 0;
      size_t freed = 0;
      for (const SlotId id : step.outputs) {
        if (!step.executes() || plan.slots[id].is_early) continue;
        if (auto tensor = sized(plan.slots[id]))
          made += bytes[id] = tensors.emplace_back(std::move(*tensor)).bytes;
      }
      for (const SlotId id : step.last_uses) freed += bytes[id];
      // Of two branches, the cheaper may be taken.
      size_t nested = 0;
      if (surely_enters(plan, step)) {
        nested = SIZE_MAX;
        for (const Plan& inner : step.subplans) nested = std::min(nested, peak(inner, tensors));
      }
      const bool may_reuse = !step.subplans.empty() ||
                             (step.kind == Step::Kind::compute && step.dispatch.kernel->in_place &&
                              !plan.slots[step.outputs[0]].escapes);
      most = std::max(most, live + std::max(made, nested) - (may_reuse ? freed : 0));
      live += made - freed;
    }
    return most;
  }

 private:
  /// Nothing if a size depends on data.
  std::optional<SizedTensor> sized(const Slot& slot) const {
    if (!slot.fact.shape || slot.fact.type == DType::undefined) return std::nullopt;
    try {
      Fact fact{slot.fact.type, slot.fact.shape};
      for (Dim& size : *fact.shape) {
        size = size.substitute([&](const Dim& symbol) {
          const auto found = std::ranges::find(sizes_, symbol, &std::pair<Dim, int64_t>::first);
          return found != sizes_.end() ? found->second : symbol;
        });
      }
      if (!fact.has_known_shape()) return std::nullopt;
      return SizedTensor{slot.name, fact, element_count(numbers(*fact.shape)) * size_of(fact.type)};
    } catch (const std::exception&) {
      return std::nullopt;  // The sizes are faulty, which a run that gets there will say.
    }
  }

  std::vector<std::pair<Dim, int64_t>> sizes_;
};

}  // namespace

size_t forecast(const Plan& plan, std::span<const Tensor> feeds) {
  std::vector<SizedTensor> tensors;
  return Forecast(plan, feeds).peak(plan, tensors);
}

Interruption refusal(Shortage shortage, const Plan& plan, std::span<const Tensor> feeds,
                     size_t limit) {
  constexpr size_t most_named = 3;
  const size_t needed =
      std::max(shortage.needed, Forecast(plan, feeds).peak(plan, shortage.tensors));
  std::string message =
      format("the run needs at least {} bytes, and its memory limit is {}", needed, limit);
  std::ranges::stable_sort(shortage.tensors, std::greater{}, &SizedTensor::bytes);
  std::vector<std::string> names;
  for (const auto& [name, fact, bytes] : shortage.tensors) {
    if (names.size() == most_named || std::ranges::count(names, name) > 0) continue;
    message += detail_line(names.empty() ? "largest" : "",
                           format("{}  {}, {} bytes", quote(name), fact, bytes));
    names.push_back(name);
  }
  return {ErrorKind::memory, message, {}, names};
}

}  // namespace onnxrun
