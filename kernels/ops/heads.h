// What the operators that attend with several heads share.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/native/attention.h"
#include "shape/rules/parameters.h"

namespace onnxrun {

/// [batch, heads, time, size], from that or from [batch, time, heads * size].
Operand by_head(const Operand& x, int64_t heads);

/// Gives the heads that share keys an axis of their own, along which those keys broadcast.
Operand grouped(const Operand& x, int64_t key_heads);
Operand transposed(const Operand& grouped_keys);

/// The node's attribute, or else the usual one.
double scale_of(const BindContext& node, const Heads& heads);

/// All three are [batch, heads, time, size]. The result goes to output 0, which is not empty.
Attention attention_of(const BindContext& node, const Heads& heads, const Operand& q,
                       const Operand& k, const Operand& v);

/// `fresh` behind input `past`, which is output `present` too. The node may have neither.
Operand with_past(const BindContext& node, Routine& routine, const Operand& fresh, size_t past,
                  size_t present);

}  // namespace onnxrun
