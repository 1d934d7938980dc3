// The operators that attend, in terms of one kernel.
#include "kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/arithmetic.h"
#include "kernels/matrices.h"
#include "kernels/ops/families.h"
#include "kernels/rotary.h"
#include "shape/geometry.h"

namespace onnxrun {
namespace {

using Zeroing = Attention::Zeroing;

void fused(const Site& site, Routine& routine) {
  add_attention(routine, {.q = site.in(0),
                          .k = site.in(1),
                          .v = site.in(2),
                          .y = site.out(),
                          .mask = site.has_input(3) ? std::optional(site.in(3)) : std::nullopt,
                          .scale = site.attributes().real("scale", 1),
                          .zeroing = site.attributes().flag("zeroes_nan") ? Zeroing::every_nan
                                                                          : Zeroing::none});
}

/// [batch, heads, time, size], from that or from [batch, time, heads * size].
Operand by_head(const Operand& x, int64_t heads) {
  if (x.rank() == 4) return x;
  Operand view = x.unsqueezed(2);
  view.shape[2] = heads;
  view.shape[3] /= heads;
  view.strides[2] = view.shape[3] * view.strides[3];
  return view.permuted({0, 2, 1, 3});
}

/// Gives the heads that share keys an axis of their own, along which those keys broadcast.
Operand grouped(const Operand& x, int64_t key_heads) {
  return x.shape[1] == 1 ? x.unsqueezed(1) : x.split(1, x.shape[1] / key_heads);
}

Operand transposed(const Operand& grouped_keys) { return grouped_keys.permuted({0, 1, 2, 4, 3}); }

double scale_of(const Site& site, const Heads& heads) {
  const auto* given = site.attributes().find<float>("scale");
  return given != nullptr ? *given : 1 / std::sqrt(heads.key_size.number());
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

/// Input `i`, which is the keys or the values, behind those of the past. That is output `i` too.
Operand with_past(const Site& site, Routine& routine, size_t i, int64_t heads) {
  const Operand fresh = by_head(site.in(i), heads);
  if (!site.has_input(i + 3) && !site.has_output(i)) return fresh;
  const int64_t past = site.has_input(i + 3) ? site.in(i + 3).shape[2] : 0;
  Shape shape = fresh.shape;
  shape[2] += past;
  const Operand present = site.has_output(i) ? site.out(i) : routine.temporary(fresh.type, shape);
  if (past > 0) routine.copy(site.in(i + 3), present.sliced(2, 0, past));
  routine.copy(fresh, present.sliced(2, past, fresh.shape[2]));
  return present;
}

void attention(const Site& site, Routine& routine) {
  const Heads heads = attention_heads(site);
  const int64_t groups = heads.key_heads.number();
  const int64_t query_heads = heads.query_heads.number();
  const Operand keys = with_past(site, routine, 1, groups);
  const Operand values = with_past(site, routine, 2, groups);
  if (query_heads == 0) return;
  Attention attention{.q = grouped(by_head(site.in(0), query_heads), groups),
                      .k = transposed(grouped(keys, groups)),
                      .v = grouped(values, groups),
                      .y = grouped(by_head(site.out(), query_heads), groups),
                      .scale = scale_of(site, heads),
                      .cap = site.attributes().real("softcap", 0),
                      .zeroing = Zeroing::fully_masked};
  if (site.has_input(3)) {
    attention.mask = grouped(additive_mask(routine, site.in(3)).with_rank(4), groups);
    // Before masks could be short, a last axis of 1 was broadcast.
    if (site.opset() >= 24 || site.in(3).shape.back() != 1)
      attention.most_keys = site.in(3).shape.back();
  }
  if (site.has_input(6))
    attention.lengths =
        routine.read_as(site.in(6), DType::int64).reshaped({site.in(6).size(), 1, 1, 1, 1});
  if (site.attributes().flag("is_causal"))
    attention.causal_offset = keys.shape[2] - heads.keys.number();
  if (site.has_output(3)) {
    const int64_t mode = site.attributes().integer("qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3)
      throw Fault::malformed(format("has the unknown qk_matmul_output_mode {}", mode));
    attention.scores = grouped(site.out(3), groups);
    attention.stage = static_cast<Attention::Stage>(mode);
  }
  add_attention(routine, attention);
}

void scores(const Site& site, Routine& routine) {
  const int64_t groups = site.in(1).shape[1];
  routine.write_as(site.out(), compute_type(site.out().type), {}, [&](const Operand& y) {
    add_matmul(routine, grouped(routine.read_as(site.in(0), y.type), groups),
               transposed(grouped(routine.read_as(site.in(1), y.type), groups)),
               grouped(y, groups));
    add_scaling(routine, y, scale_of(site, attention_heads(site)), y);
  });
}

void values(const Site& site, Routine& routine) {
  const int64_t groups = site.in(1).shape[1];
  add_matmul(routine, grouped(site.in(0), groups), grouped(site.in(1), groups),
             grouped(site.out(), groups));
}

void rotary_embedding(const Site& site, Routine& routine) {
  const Rotation sizes = rotary_sizes(site);
  add_rotation(routine, by_head(site.in(0), sizes.heads.number()),
               {.cosines = site.in(1),
                .sines = site.in(2),
                .positions = site.has_input(3) ? std::optional(site.in(3)) : std::nullopt,
                .positions_input = 3,
                .pairs = sizes.rotated.number() / 2,
                .is_interleaved = site.attributes().flag("interleaved")},
               by_head(site.out(), sizes.heads.number()));
}

}  // namespace

std::vector<Kernel> attention_kernels() {
  return {
      {"Attention", attention, Layouts::any_input},
      {"RotaryEmbedding", rotary_embedding, Layouts::any_input},
      {"ai.onnx.preview.FlexAttention", attention, Layouts::any_input},
      {"onnxrun.Attention", fused, Layouts::follow},
      {"onnxrun.AttentionScores", scores, Layouts::any_input},
      {"onnxrun.AttentionValues", values},
  };
}

}  // namespace onnxrun
