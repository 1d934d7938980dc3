// Sequences and optionals. A sequence shares its items with those that it was made from, so a
// tensor is copied on its way in and on its way out.
#include <algorithm>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

using Items = std::vector<Tensor>;

std::span<const Tensor> items_of(const Call& call, const Operand& sequence) {
  return {call.at<Tensor>(sequence.place), static_cast<size_t>(sequence.shape[0])};
}

/// Reads the position in input `i`, which may count from the back, and is `last` if left out.
auto position_reader(const BindContext& node, size_t i, int64_t last) {
  return [given = node.has_input(i) ? node.in(i) : Operand{}, length = node.in(0).shape[0], i,
          last](const Call& call) {
    if (given.type == DType::undefined) return last;
    const auto position = read_element<int64_t>(given.type, call.at(given.place), 0);
    if (position < -length || position > last)
      throw Fault::in_data(format("has no position {} in a sequence of {}", position, length), i);
    return position < 0 ? position + length : position;
  };
}

template <class Make>
void add_result(Routine& routine, const Make& make) {
  routine.add("sequence", [make](const Call& call) { call.results[0] = make(call); });
}

/// With no inputs, it makes an empty one.
void construct(const BindContext& node, Routine& routine) {
  std::vector<Operand> inputs;
  for (size_t i = 0; i < node.input_count(); ++i) inputs.push_back(node.in(i));
  add_result(routine, [=](const Call& call) {
    Items items;
    for (const Operand& input : inputs) items.push_back(clone(input.tensor(call)));
    return Tensor::sequence(items);
  });
}

void at(const BindContext& node, Routine& routine) {
  add_result(routine,
             [sequence = node.in(0), position = position_reader(node, 1, node.in(0).shape[0] - 1)](
                 const Call& call) { return clone(items_of(call, sequence)[position(call)]); });
}

void insert(const BindContext& node, Routine& routine) {
  add_result(routine, [sequence = node.in(0), item = node.in(1),
                       position = position_reader(node, 2, node.in(0).shape[0])](const Call& call) {
    const std::span old(call.at<Tensor>(sequence.place), sequence.shape[0]);
    const int64_t split = position(call);
    Tensor result(DType::sequence, {std::ssize(old) + 1});
    const std::span items = result.mutable_values<Tensor>();
    items[split] = clone(item.tensor(call));
    for (int64_t i = 0; i < std::ssize(old); ++i)
      items[i < split ? i : i + 1] = call.is_input_spent ? std::move(old[i]) : Tensor(old[i]);
    return result;
  });
}

void erase(const BindContext& node, Routine& routine) {
  add_result(routine,
             [sequence = node.in(0),
              position = position_reader(node, 1, node.in(0).shape[0] - 1)](const Call& call) {
               const auto old = items_of(call, sequence);
               Items items(old.begin(), old.end());
               items.erase(items.begin() + position(call));
               return Tensor::sequence(items);
             });
}

Shape part_sizes(const BindContext& node, int64_t total) {
  if (node.has_input(1) && node.rank(1) > 0) return numbers(node.integers(1));
  const int64_t size = node.has_input(1) ? node.integer(1).number() : 1;
  Shape sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return sizes;
}

void split_to_sequence(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis();
  const bool drops_axis = !node.has_input(1) && !node.attributes().flag("keepdims");
  add_result(routine, [=, x = node.in(0),
                       sizes = part_sizes(node, node.in(0).shape[axis])](const Call& call) {
    const Tensor whole = x.tensor(call);
    Items items;
    for (int64_t start = 0; const int64_t size : sizes) {
      items.push_back(drops_axis ? take_one(whole, axis, start)
                                 : take_range(whole, axis, start, size));
      start += size;
    }
    return Tensor::sequence(items);
  });
}

void concat_from_sequence(const BindContext& node, Routine& routine) {
  add_result(routine, [sequence = node.in(0), axis = node.attributes().integer("axis"),
                       join = node.attributes().flag("new_axis") ? stack : concatenate](
                          const Call& call) { return join(items_of(call, sequence), axis); });
}

void optional(const BindContext& node, Routine& routine) {
  add_result(routine, [content = node.has_input(0) ? node.in(0) : Operand{}](const Call& call) {
    return clone(content.tensor(call));
  });
}

}  // namespace

std::vector<Kernel> sequence_kernels() {
  return {
      object_kernel("ConcatFromSequence", concat_from_sequence),
      object_kernel("Optional", optional),
      object_kernel("SequenceAt", at),
      object_kernel("SequenceConstruct", construct),
      object_kernel("SequenceEmpty", construct),
      object_kernel("SequenceErase", erase),
      object_kernel("SequenceInsert", insert),
      object_kernel("SplitToSequence", split_to_sequence),
      {"OptionalGetElement", nullptr, LayoutPolicy::alias},
  };
}

}  // namespace onnxrun
