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

/// Adds a term of [batch, heads, queries, keys], or one that broadcasts to that, to the mask.
void add_to_mask(Routine& routine, Attention& attention, const Operand& term);

/// Hides the keys that lie more than `left` before a query or `right` after it. -1 is no limit.
/// `offsets` is the int64 position of the first query, for each sample or for all.
void add_sliding_window(Routine& routine, Attention& attention, const Operand& offsets,
                        int64_t left, int64_t right);

/// `fresh` behind input `past`, which is output `present` too. The node may have neither.
Operand with_past(const BindContext& node, Routine& routine, const Operand& fresh, size_t past,
                  size_t present);

}  // namespace onnxrun
