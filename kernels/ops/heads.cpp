#include "kernels/ops/heads.h"

#include <cmath>

#include "kernels/compose/arithmetic.h"

namespace onnxrun {

Operand by_head(const Operand& x, int64_t heads) {
  if (x.rank() == 4) return x;
  Operand view = x.unsqueezed(2);
  view.shape[2] = heads;
  view.shape[3] /= heads;
  view.strides[2] = view.shape[3] * view.strides[3];
  return view.permuted({0, 2, 1, 3});
}

Operand grouped(const Operand& x, int64_t key_heads) {
  return x.shape[1] == 1 ? x.unsqueezed(1) : x.split(1, x.shape[1] / key_heads);
}

Operand transposed(const Operand& grouped_keys) { return grouped_keys.permuted({0, 1, 2, 4, 3}); }

double scale_of(const BindContext& node, const Heads& heads) {
  const auto* given = node.attributes().find<float>("scale");
  const bool is_given = given != nullptr && (*given != 0 || node.node().domain != "com.microsoft");
  return is_given ? *given : 1 / std::sqrt(heads.key_size.number());
}

Attention attention_of(const BindContext& node, const Heads& heads, const Operand& q,
                       const Operand& k, const Operand& v) {
  const int64_t groups = heads.key_heads.number();
  const auto* cap = node.attributes().find<float>("softcap");
  return {.q = grouped(q, groups),
          .k = transposed(grouped(k, groups)),
          .v = grouped(v, groups),
          .y = grouped(by_head(node.out(), heads.query_heads.number()), groups),
          .scale = scale_of(node, heads),
          .cap = cap != nullptr ? *cap : 0};
}

void add_to_mask(Routine& routine, Attention& attention, const Operand& term) {
  Operand next = grouped(term, attention.k.shape[1]);
  if (!attention.mask) return static_cast<void>(attention.mask = next);
  Shape shape = next.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = attention.mask->shape[axis];
  }
  const Operand sum = routine.temporary(compute_type(attention.y.type), shape);
  add_binary(routine, Binary::add, routine.read_as(*attention.mask, sum.type), next, sum);
  attention.mask = sum;
}

void add_sliding_window(Routine& routine, Attention& attention, const Operand& offsets,
                        int64_t left, int64_t right) {
  const int64_t queries = attention.y.shape[3];
  const int64_t keys = std::min(attention.most_keys, attention.v.shape[3]);
  const Operand mask = routine.temporary(DType::float32, {offsets.size(), 1, queries, keys});
  routine.add("loop", [=](const Call& call) {
    auto* to = call.at<float>(mask.place);
    for (int64_t row = 0; row < mask.size(0, 3); ++row) {
      const int64_t position = call.at<int64_t>(offsets.place)[row / queries] + (row % queries);
      for (int64_t key = 0; key < keys; ++key) {
        const bool is_hidden =
            (left >= 0 && position - key > left) || (right >= 0 && key - position > right);
        *to++ = is_hidden ? -INFINITY : 0;
      }
    }
  });
  add_to_mask(routine, attention, mask);
  attention.zeroing = Attention::Zeroing::fully_masked;
}

Operand with_past(const BindContext& node, Routine& routine, const Operand& fresh, size_t past,
                  size_t present) {
  if (!node.has_input(past) && !node.has_output(present)) return fresh;
  const int64_t earlier = node.has_input(past) ? node.in(past).shape[2] : 0;
  Shape shape = fresh.shape;
  shape[2] += earlier;
  Operand all = node.has_output(present) ? node.out(present) : routine.temporary(fresh.type, shape);
  if (earlier > 0) routine.copy(node.in(past), all.sliced(2, 0, earlier));
  routine.copy(fresh, all.sliced(2, earlier, fresh.shape[2]));
  return all;
}

}  // namespace onnxrun
