// The attentions of the domain com.microsoft, in terms of the kernel that the others use.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/compose/arithmetic.h"
#include "kernels/compose/rotary.h"
#include "kernels/ops/families.h"
#include "kernels/ops/heads.h"

namespace onnxrun {
namespace {

using DType::float32;
using DType::int64;

/// [batch, 1, queries, keys], with `filler` wherever `is_hidden(call, sample, query, key)`.
template <class Predicate>
Operand mask_where(Routine& routine, const Shape& shape, float filler, const Predicate& is_hidden) {
  Operand mask = routine.temporary(float32, shape);
  routine.add("loop", [=](const Call& call) {
    auto* to = call.at<float>(mask.place);
    for (int64_t row = 0; row < mask.size(0, 3); ++row) {
      for (int64_t key = 0; key < shape[3]; ++key)
        *to++ = is_hidden(call, row / shape[2], row % shape[2], key) ? filler : 0;
    }
  });
  return mask;
}

void add_to_mask(Routine& routine, Attention& attention, const Operand& term) {
  Operand next = grouped(term, attention.k.shape[1]);
  if (!attention.mask) return static_cast<void>(attention.mask = next);
  Shape shape = next.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = attention.mask->shape[axis];
  }
  const Operand sum = routine.temporary(float32, shape);
  add_binary(routine, Binary::add, *attention.mask, next, sum);
  attention.mask = sum;
}

/// From the ends of the keys, their ends and then their starts, or a flag for each key.
Operand padding_mask(const BindContext& node, Routine& routine, int64_t batch, int64_t keys) {
  const Operand given = routine.read_as(
      node.in(4).rank() == 2 ? node.in(4).broadcast_to({batch, keys}) : node.in(4), int64);
  const int64_t rows = given.rank() == 3 ? given.shape[1] : 1;
  return mask_where(routine, {batch, 1, rows, keys}, node.attributes().real("mask_filter_value"),
                    [=](const Call& call, int64_t sample, int64_t query, int64_t key) {
                      const auto* entries = call.at<int64_t>(given.place);
                      if (given.rank() > 1)
                        return entries[(((sample * rows) + query) * keys) + key] <= 0;
                      return key >= entries[sample] ||
                             (given.shape[0] > batch && key < entries[batch + sample]);
                    });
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

/// Each row of `positions` counts up from the first element of `given`.
void add_counting(Routine& routine, const Operand& given, const Operand& positions) {
  routine.add("loop", [=, first = routine.read_as(given, int64).place](const Call& call) {
    for (int64_t i = 0; i < positions.size(); ++i)
      call.at<uint64_t>(positions.place)[i] =
          *call.at<uint64_t>(first) + (i % positions.shape.back());
  });
}

/// Its cache may be longer than what is in it, and each sample has a length of its own.
class GroupQueryAttention {
 public:
  GroupQueryAttention(const BindContext& node, Routine& routine)
      : node_(node),
        routine_(routine),
        heads_(query_groups(node)),
        batch_(heads_.batch.number()),
        count_(heads_.queries.number()),
        earlier_(node.has_input(3) ? node.in(3).shape[2] : 0),
        total_(node.integer(6).number()),
        lengths_(routine.read_as(node.in(5), int64).place),
        starts_(routine.temporary(int64, {batch_, 1, 1, 1, 1})),
        ends_(routine.temporary(int64, starts_.shape)),
        positions_(routine.temporary(int64, {batch_, count_})) {}

  void add() const {
    add_positions();
    if (node_.has_input(9)) add_given_positions();
    const Operand keys = cached(rotated(projection(1)), 3, 1);
    const Operand values = cached(projection(2), 4, 2);
    if (node_.out().size() == 0) return;

    Attention attention = attention_of(node_, heads_, rotated(projection(0)), keys, values);
    attention.most_keys = total_;
    attention.lengths = ends_;
    attention.causal_offsets = starts_;
    if (node_.has_input(10)) add_to_mask(routine_, attention, node_.in(10));
    const int64_t window = node_.attributes().integer("local_window_size");
    if (window >= 0 && window < total_) {
      add_to_mask(routine_, attention,
                  mask_where(routine_, {batch_, 1, count_, total_}, -INFINITY,
                             [window, starts = starts_.place](const Call& call, int64_t sample,
                                                              int64_t query, int64_t key) {
                               return key <= call.at<int64_t>(starts)[sample] + query - window;
                             }));
      attention.zeroing = Attention::Zeroing::fully_masked;
    }
    add_attention(routine_, attention, node_.precision());
  }

 private:
  /// A first prompt starts at 0 and may end in padding. Later tokens end where their sample does.
  void add_positions() const {
    routine_.add("loop", [batch = batch_, count = count_, earlier = earlier_, total = total_,
                          lengths = lengths_, starts = starts_.place, ends = ends_.place,
                          positions = positions_.place](const Call& call) {
      for (int64_t sample = 0; sample < batch; ++sample) {
        const int64_t last = call.at<int64_t>(lengths)[sample];
        const int64_t least = count == total ? -1 : count - 1;
        const int64_t most = std::min(total, earlier + count) - 1;
        if (last < least || last > most)
          throw Fault::in_data(
              format("got {} in seqlens_k, but the last token must lie between {} and {}", last,
                     least, most),
              5);
        const int64_t start = count == total ? 0 : last + 1 - count;
        call.at<int64_t>(starts)[sample] = start;
        call.at<int64_t>(ends)[sample] = last + 1;
        for (int64_t i = 0; i < count; ++i)
          call.at<int64_t>(positions)[(sample * count) + i] = start + i;
      }
    });
  }

  /// For a first prompt only the first one counts, and every sample goes on from it.
  void add_given_positions() const {
    if (count_ != total_) return routine_.copy(node_.in(9), positions_);
    add_counting(routine_, node_.in(9), positions_);
  }

  Operand projection(size_t which) const {
    const int64_t queries = heads_.query_heads.number();
    const int64_t keys = heads_.key_heads.number();
    const int64_t count = which == 0 ? queries : keys;
    if (node_.has_input(1)) return by_head(node_.in(which), count);
    return by_head(node_.in(0), queries + (2 * keys))
        .sliced(1, which == 0 ? 0 : queries + (which == 2 ? keys : 0), count);
  }

  Operand rotated(const Operand& x) const {
    if (!node_.attributes().flag("do_rotary") || x.size() == 0) return x;
    Operand y = routine_.temporary(x.type, x.shape);
    add_rotation(routine_, x,
                 {.cosines = node_.in(7),
                  .sines = node_.in(8),
                  .positions = positions_,
                  .positions_input = node_.has_input(9) ? 9U : 5U,
                  .pairs = node_.in(7).shape[1],
                  .is_interleaved = node_.attributes().flag("rotary_interleaved")},
                 y);
    return y;
  }

  Operand cached(const Operand& given, size_t past, size_t present) const {
    const int64_t length = std::max(earlier_, total_);
    Operand all =
        node_.has_output(present)
            ? node_.out(present)
            : routine_.temporary(given.type, {batch_, given.shape[1], length, given.shape[3]});
    if (earlier_ > 0) routine_.copy(node_.in(past), all.sliced(2, 0, earlier_));
    routine_.copy(routine_.scalar(all.type, 0), all.sliced(2, earlier_, length - earlier_));
    const Operand fresh = given.strides[3] == 1 ? given : routine_.read_as(given, given.type);
    routine_.add("copy", [=, starts = starts_.place, width = size_of(all.type)](const Call& call) {
      const auto row_of = [&](const Operand& x, int64_t sample, int64_t head, int64_t time) {
        return call.at(x.place) +
               (((sample * x.strides[0]) + (head * x.strides[1]) + (time * x.strides[2])) * width);
      };
      for (int64_t i = 0; i < fresh.size(0, 2); ++i) {
        const int64_t sample = i / fresh.shape[1];
        const int64_t head = i % fresh.shape[1];
        for (int64_t time = 0; time < fresh.shape[2]; ++time)
          std::memcpy(row_of(all, sample, head, call.at<int64_t>(starts)[sample] + time),
                      row_of(fresh, sample, head, time), fresh.shape[3] * width);
      }
    });
    return all;
  }

  const BindContext& node_;
  Routine& routine_;
  Heads heads_;
  int64_t batch_;
  int64_t count_;  ///< Of the new tokens.
  int64_t earlier_;
  int64_t total_;
  Place lengths_;
  Operand starts_;
  Operand ends_;
  Operand positions_;
};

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
      {"com.microsoft.GroupQueryAttention",
       [](const BindContext& node, Routine& routine) { GroupQueryAttention(node, routine).add(); },
       LayoutPolicy::any_input},
      {"com.microsoft.MultiHeadAttention", multi_head_attention, LayoutPolicy::any_input},
      {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
