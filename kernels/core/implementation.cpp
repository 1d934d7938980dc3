#include "kernels/core/implementation.h"

#include <algorithm>

#include "graph/core/memory.h"

namespace onnxrun {
namespace {

using BindPacked = std::function<void(const BindContext&, Routine&, const Place&)>;

class PackedInput : public Implementation {
 public:
  PackedInput(const PrepareContext& node, size_t input, Packing packing, BindPacked bind)
      : input_(input), bind_(std::move(bind)) {
    prepack(node, input, std::move(packing));
  }

  void bind(const BindContext& node, Routine& routine) const override {
    bind_(node, routine, packed(node, routine, input_));
  }

 private:
  size_t input_;
  BindPacked bind_;
};

class PlainFunction : public Implementation {
 public:
  explicit PlainFunction(Binder bind) : bind_(std::move(bind)) {}

  void bind(const BindContext& node, Routine& routine) const override { bind_(node, routine); }

 private:
  Binder bind_;
};

}  // namespace

Prepared implementation_of(Binder bind) { return std::make_shared<PlainFunction>(std::move(bind)); }

Place add_packing(Routine& routine, const Packing& packing, const Place& from) {
  const Place to = routine.temporary(DType::uint8, {packing.bytes}).place;
  routine.add("packing",
              [=, fill = packing.fill](const Call& call) { fill(call.at(from), call.at(to)); });
  return to;
}

void Implementation::pack() {
  for (PackedWeights& weights : weights_) {
    if (!weights.is_constant) continue;
    weights.data = allocate(weights.packing.bytes);
    weights.packing.fill(std::exchange(weights.original, {}).data(), weights.data.get());
  }
}

bool Implementation::holds(size_t input) const {
  const auto found = std::ranges::find(weights_, input, &PackedWeights::input);
  return found != weights_.end() && found->is_constant;
}

void Implementation::prepack(const PrepareContext& node, size_t input, Packing packing) {
  const Tensor* constant = node.constant(input);
  const bool is_constant = constant != nullptr && constant->type() == packing.type;
  weights_.push_back({input, std::move(packing), is_constant, is_constant ? *constant : Tensor()});
}

Place Implementation::packed(const BindContext& node, Routine& routine, size_t input) const {
  const PackedWeights& weights = *std::ranges::find(weights_, input, &PackedWeights::input);
  if (weights.is_constant) return {.address = weights.data.get()};
  return add_packing(routine, weights.packing,
                     routine.read_as(node.in(input), weights.packing.type).place);
}

Prepared with_packed_input(const PrepareContext& node, size_t input, Packing packing,
                           BindPacked bind) {
  return std::make_shared<PackedInput>(node, input, std::move(packing), std::move(bind));
}

}  // namespace onnxrun
