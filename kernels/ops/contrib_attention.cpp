// The attentions of the domain com.microsoft, in terms of the kernel that the others use.
#include <algorithm>
#include <cmath>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/rotary.h"
#include "kernels/ops/families.h"
#include "kernels/ops/group_query.h"
#include "kernels/ops/heads.h"

namespace onnxrun {
namespace {

using DType::float32;
using DType::int64;

/// From the ends of the keys, their ends and then their starts, or a flag for each key.
Operand padding_mask(const BindContext& node, Routine& routine, int64_t batch, int64_t keys) {
  const Operand given = routine.read_as(
      node.in(4).rank() == 2 ? node.in(4).broadcast_to({batch, keys}) : node.in(4), int64);
  const int64_t rows = given.rank() == 3 ? given.shape[1] : 1;
  Operand mask = routine.temporary(float32, {batch, 1, rows, keys});
  routine.add("loop", [=, filler = node.attributes().real("mask_filter_value")](const Call& call) {
    const auto* entries = call.at<int64_t>(given.place);
    for (int64_t row = 0, i = 0; row < batch * rows; ++row) {
      for (int64_t key = 0; key < keys; ++key, ++i) {
        const bool is_hidden =
            given.rank() > 1
                ? entries[i] <= 0
                : key >= entries[row] || (given.shape[0] > batch && key < entries[batch + row]);
        call.at<float>(mask.place)[i] = is_hidden ? filler : 0;
      }
    }
  });
  return mask;
}

/// The queries, the keys or the values of a MultiHeadAttention, by head and with their bias.
Operand projection(const BindContext& node, Routine& routine, const Heads& heads, size_t which) {
  const int64_t count = heads.query_heads.number();
  const size_t input = node.has_input(which) ? which : size_t{node.has_input(1) ? 1U : 0U};
  Operand x = node.in(input);
  // Those that come by head have been cached, bias and all.
  if (x.rank() == 4) return x;
  if (x.rank() == 5) {
    x = x.sliced(3, static_cast<int64_t>(which - input), 1).permuted({0, 2, 1, 4, 3});
    x.shape.pop_back();
    x.strides.pop_back();
  }
  x = by_head(x, count);
  if (!node.has_input(3) || x.size() == 0) return x;
  const int64_t first = static_cast<int64_t>(which) * count * heads.key_size.number();
  Operand sum = routine.temporary(x.type, x.shape);
  add_binary(routine, Binary::add, x,
             node.in(3).sliced(0, first, count * x.shape[3]).split(0, x.shape[3]).unsqueezed(1),
             sum);
  return sum;
}

void multi_head_attention(const BindContext& node, Routine& routine) {
  const Heads heads = multi_heads(node);
  const Operand keys = with_past(node, routine, projection(node, routine, heads, 1), 6, 1);
  const Operand values = with_past(node, routine, projection(node, routine, heads, 2), 7, 2);
  Attention attention =
      attention_of(node, heads, projection(node, routine, heads, 0), keys, values);
  // One flag for all keys would shift their scores alike, and only cost them digits.
  if (node.has_input(4) && (node.in(4).rank() != 2 || node.in(4).shape[1] != 1))
    add_to_mask(routine, attention, padding_mask(node, routine, keys.shape[0], keys.shape[2]));
  if (node.has_input(5)) add_to_mask(routine, attention, node.in(5));
  if (node.attributes().flag("unidirectional") && heads.queries != 1)
    attention.causal_offsets =
        routine.scalar(int64, static_cast<double>(keys.shape[2] - heads.keys.number()));
  if (node.has_output(3)) {
    attention.scores = grouped(node.out(3), keys.shape[1]);
    attention.stage = Attention::Stage::masked;
  }
  add_attention(routine, attention, node.precision());
}

void contrib_rotary_embedding(const BindContext& node, Routine& routine) {
  const Rotation sizes = contrib_rotary_sizes(node);
  const Operand x = by_head(node.in(0), sizes.heads.number());
  Operand positions = node.in(1);
  if (positions.rank() < 2) {
    positions = routine.temporary(int64, {x.shape[2]});
    add_counting(routine, node.in(1), positions);
  }
  add_rotation(routine, x,
               {.cosines = node.in(2),
                .sines = node.in(3),
                .positions = positions,
                .positions_input = 1,
                .pairs = sizes.rotated.number() / 2,
                .is_interleaved = node.attributes().flag("interleaved")},
               by_head(node.out(), sizes.heads.number()));
}

}  // namespace

std::vector<Kernel> contrib_attention_kernels() {
  return {
      {"com.microsoft.GroupQueryAttention", bind_group_query_attention, LayoutPolicy::any_input},
      {"com.microsoft.MultiHeadAttention", multi_head_attention, LayoutPolicy::any_input},
      {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
