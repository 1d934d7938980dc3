// The operators that attend, in terms of one kernel.
#include <algorithm>
#include <cmath>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/rotary.h"
#include "kernels/native/matrices.h"
#include "kernels/ops/families.h"
#include "kernels/ops/heads.h"
#include "kernels/ops/masked_attention.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using Zeroing = Attention::Zeroing;

void fused(const BindContext& node, Routine& routine) {
  Attention attention{
      .q = node.in(0),
      .k = node.in(1),
      .v = node.in(2),
      .y = node.out(),
      .mask = node.has_input(3) ? std::optional(node.in(3)) : std::nullopt,
      .scale = node.attributes().real("scale"),
      .zeroing = node.attributes().flag("zeroes_nan") ? Zeroing::every_nan : Zeroing::none};
  if (node.attributes().has("repeats")) {
    const int64_t groups = node.in(1).shape[1];
    for (Operand* operand : {&attention.q, &attention.k, &attention.v, &attention.y})
      *operand = grouped(*operand, groups);
    attention.k = transposed(attention.k);
    if (attention.mask) attention.mask = grouped(attention.mask->with_rank(4), groups);
  }
  add_attention(routine, attention, node.precision());
}

Operand additive_mask(Routine& routine, const Operand& mask) {
  if (mask.type != DType::boolean) return mask;
  Operand terms = routine.temporary(DType::float32, mask.shape);
  add_map(routine, "loop", {{mask, mask.type}}, {terms, terms.type},
          [](const void* const* inputs, void* output, int64_t count) {
            const auto* takes_part = static_cast<const bool*>(inputs[0]);
            std::transform(takes_part, takes_part + count, static_cast<float*>(output),
                           [](bool flag) { return flag ? 0 : -INFINITY; });
          });
  return terms;
}

/// In a cache that is partly filled, the queries are the last of each sample's `lengths` positions.
Operand first_positions(Routine& routine, const Operand& lengths, int64_t queries) {
  Operand positions = routine.temporary(DType::int64, lengths.shape);
  add_map(routine, "loop", {{lengths, lengths.type}}, {positions, positions.type},
          [queries](const void* const* inputs, void* output, int64_t count) {
            const auto* filled = static_cast<const int64_t*>(inputs[0]);
            std::transform(filled, filled + count, static_cast<int64_t*>(output),
                           [&](int64_t length) { return std::max<int64_t>(length, 0) - queries; });
          });
  return positions;
}

void attention(const BindContext& node, Routine& routine) {
  const Heads heads = attention_heads(node);
  const int64_t groups = heads.key_heads.number();
  const int64_t query_heads = heads.query_heads.number();
  const Operand keys = with_past(node, routine, by_head(node.in(1), groups), 4, 1);
  const Operand values = with_past(node, routine, by_head(node.in(2), groups), 5, 2);
  if (query_heads == 0) return;

  Attention attention = attention_of(node, heads, by_head(node.in(0), query_heads), keys, values);
  attention.zeroing = Zeroing::fully_masked;
  if (node.has_input(3)) {
    attention.mask = grouped(additive_mask(routine, node.in(3)).with_rank(4), groups);
    // Before masks could be short, a last axis of 1 was broadcast.
    if (!node.attributes().flag("broadcasts_mask_over_keys") || node.in(3).shape.back() != 1)
      attention.most_keys = node.in(3).shape.back();
  }
  if (node.has_input(6))
    attention.lengths =
        routine.read_as(node.in(6), DType::int64).reshaped({node.in(6).size(), 1, 1, 1, 1});
  const auto reach = [&](std::string_view side) {
    const auto* size = node.attributes().find<int64_t>(side);
    return size != nullptr ? *size : -1;
  };
  const int64_t left = reach("left_window_size");
  const int64_t right = reach("right_window_size");
  const Operand offsets =
      attention.lengths && !node.has_input(4)
          ? first_positions(routine, *attention.lengths, heads.queries.number())
          : routine.scalar(DType::int64, static_cast<double>(keys.shape[2] - heads.keys.number()));
  if (node.attributes().flag("is_causal")) attention.causal_offsets = offsets;
  if (left >= 0 || right >= 0) add_sliding_window(routine, attention, offsets, left, right);
  if (node.has_output(3)) {
    const int64_t mode =
        node.has_output(3) ? node.attributes().integer("qk_matmul_output_mode") : 0;
    if (mode < 0 || mode > 3)
      throw Fault::malformed(format("has the unknown qk_matmul_output_mode {}", mode));
    attention.scores = grouped(node.out(3), groups);
    attention.stage = static_cast<Attention::Stage>(mode);
  }
  add_attention(routine, attention, node.precision());
}

void scores(const BindContext& node, Routine& routine) {
  const int64_t groups = node.in(1).shape[1];
  routine.write_as(node.out(), compute_type(node.out().type), {}, [&](const Operand& y) {
    add_matmul(routine, grouped(routine.read_as(node.in(0), y.type), groups),
               transposed(grouped(routine.read_as(node.in(1), y.type), groups)),
               grouped(y, groups));
    add_scaling(routine, y, scale_of(node, attention_heads(node)), y);
  });
}

void values(const BindContext& node, Routine& routine) {
  const int64_t groups = node.in(1).shape[1];
  add_matmul(routine, grouped(node.in(0), groups), grouped(node.in(1), groups),
             grouped(node.out(), groups));
}

void rotary_embedding(const BindContext& node, Routine& routine) {
  const Rotation sizes = rotary_sizes(node);
  add_rotation(routine, by_head(node.in(0), sizes.heads.number()),
               {.cosines = node.in(1),
                .sines = node.in(2),
                .positions = node.has_input(3) ? std::optional(node.in(3)) : std::nullopt,
                .positions_input = 3,
                .pairs = sizes.rotated.number() / 2,
                .is_interleaved = node.attributes().flag("interleaved")},
               by_head(node.out(), sizes.heads.number()));
}

}  // namespace

std::vector<Kernel> attention_kernels() {
  return {
      {"Attention", attention, LayoutPolicy::any_input},
      {"RotaryEmbedding", rotary_embedding, LayoutPolicy::any_input},
      {"ai.onnx.preview.FlexAttention", attention, LayoutPolicy::any_input},
      {"onnxrun.Attention", fused, LayoutPolicy::follow},
      {"onnxrun.AttentionScores", scores, LayoutPolicy::any_input},
      {"onnxrun.AttentionValues", values},
      {"onnxrun.MaskedAttention", bind_masked_attention, LayoutPolicy::follow},
  };
}

}  // namespace onnxrun
