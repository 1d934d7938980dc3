#include "kernels/ops/group_query.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/core/rounding.h"
#include "kernels/compose/rotary.h"
#include "kernels/core/threads.h"
#include "kernels/ops/heads.h"

namespace onnxrun {
namespace {

using DType::int64;

/// Of [batch, heads, time, size], where `head` counts over the first two.
std::byte* cache_row(const Call& call, const Operand& x, int64_t head, int64_t time) {
  const int64_t offset = (head / x.shape[1] * x.strides[0]) + (head % x.shape[1] * x.strides[1]) +
                         (time * x.strides[2]);
  return call.at(x.place) + (offset * static_cast<int64_t>(size_of(x.type)));
}

/// The position in row 0 of a sliding cache, after so many tokens. A full one drops all that its
/// window has left behind.
int64_t first_kept(int64_t tokens, int64_t capacity, int64_t window) {
  return tokens <= capacity ? 0 : round_up(tokens - capacity, capacity - window + 1);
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
        window_(node.attributes().integer("local_window_size")),
        is_shared_(heads_.keys.number() < count_),
        slides_(node.attributes().flag("sliding_window_cache")),
        lengths_(routine.read_as(node.in(5), int64).place),
        starts_(routine.temporary(int64, {batch_, 1, 1, 1, 1})),
        ends_(routine.temporary(int64, starts_.shape)),
        positions_(routine.temporary(int64, {batch_, count_})) {}

  void add() const {
    if (is_shared_ && (slides_ || !node_.has_input(3)))
      throw Fault::unsupported("gets no new keys, and so needs a past that does not slide");
    add_positions();
    if (node_.has_input(9)) add_given_positions();
    const Operand keys = cached(rotated(projection(1)), 3, 1);
    const Operand values = cached(projection(2), 4, 2);
    if (node_.out().size() == 0) return;

    Attention attention = attention_of(node_, heads_, rotated(projection(0)), keys, values);
    attention.most_keys = std::min(total_, keys.shape[2]);
    attention.lengths = ends_;
    if (node_.attributes().flag("causal")) attention.causal_offsets = starts_;
    if (node_.has_input(10)) add_to_mask(routine_, attention, node_.in(10));
    if (window_ == 0) {
      add_to_mask(routine_, attention, routine_.scalar(DType::float32, -INFINITY).with_rank(4));
      attention.zeroing = Attention::Zeroing::fully_masked;
    } else if (window_ > 0 && window_ < attention.most_keys) {
      add_sliding_window(routine_, attention, starts_, window_ - 1, -1);
    }
    add_attention(routine_, attention, node_.precision());
  }

 private:
  /// A first prompt starts at 0 and may end in padding. Later tokens end where their sample does.
  /// Starts and ends are rows of the keys that the queries will see.
  void add_positions() const {
    const bool has_room = slides_ && earlier_ >= window_;
    const int64_t most = std::min(total_, has_room ? total_ : earlier_ + heads_.keys.number()) - 1;
    routine_.add("loop", [most, batch = batch_, count = count_, total = total_, window = window_,
                          capacity = has_room ? earlier_ : total_, lengths = lengths_,
                          starts = starts_.place, ends = ends_.place,
                          positions = positions_.place](const Call& call) {
      for (int64_t sample = 0; sample < batch; ++sample) {
        const int64_t last = call.at<int64_t>(lengths)[sample];
        const int64_t least = count == total ? -1 : count - 1;
        if (last < least || last > most)
          throw Fault::in_data(
              format("got {} in seqlens_k, but the last token must lie between {} and {}", last,
                     least, most),
              5);
        const int64_t start = count == total ? 0 : last + 1 - count;
        const int64_t dropped = first_kept(start, capacity, window);
        call.at<int64_t>(starts)[sample] = start - dropped;
        call.at<int64_t>(ends)[sample] = last + 1 - dropped;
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

  /// The past with the new tokens behind it. It also fills the output `present`.
  Operand cached(const Operand& given, size_t past, size_t present) const {
    const bool has_present = node_.has_output(present);
    if (is_shared_ && !has_present) return node_.in(past);
    const int64_t length =
        std::max(earlier_, slides_ ? std::min(total_, earlier_ + count_) : total_);
    const Shape shape = {batch_, given.shape[1], length, given.shape[3]};
    const bool is_present = has_present && node_.out(present).shape == shape;
    // A sliding cache of the same length has dropped nothing yet.
    const bool is_final = is_present && (!slides_ || total_ <= length);
    Operand all = is_final ? node_.out(present) : routine_.temporary(given.type, shape);
    if (earlier_ > 0) routine_.copy(node_.in(past), all.sliced(2, 0, earlier_));
    routine_.copy(routine_.scalar(all.type, 0), all.sliced(2, earlier_, length - earlier_));
    const Operand fresh = given.strides[3] == 1 ? given : routine_.read_as(given, given.type);
    routine_.add("copy", [=, starts = starts_.place](const Call& call) {
      const size_t bytes = fresh.shape[3] * size_of(all.type);
      for (int64_t head = 0; head < fresh.size(0, 2); ++head) {
        const int64_t start = call.at<int64_t>(starts)[head / fresh.shape[1]];
        for (int64_t time = 0; time < fresh.shape[2]; ++time)
          std::memcpy(cache_row(call, all, head, start + time), cache_row(call, fresh, head, time),
                      bytes);
      }
    });
    if (has_present && !is_final) add_eviction(all, node_.out(present));
    return all;
  }

  /// Both are row-major.
  void add_eviction(const Operand& all, const Operand& present) const {
    routine_.add(
        "copy", [=, window = window_, lengths = lengths_, ends = ends_.place](const Call& call) {
          const size_t bytes = all.shape[3] * size_of(all.type);
          const int64_t capacity = present.shape[2];
          parallel_for(all.size(0, 2), present.size(2), [&](int64_t begin, int64_t end) {
            for (int64_t head = begin; head < end; ++head) {
              const int64_t tokens = call.at<int64_t>(lengths)[head / all.shape[1]] + 1;
              const int64_t kept = tokens - first_kept(tokens, capacity, window);
              const int64_t first = call.at<int64_t>(ends)[head / all.shape[1]] - kept;
              std::memcpy(cache_row(call, present, head, 0), cache_row(call, all, head, first),
                          kept * bytes);
              std::memset(cache_row(call, present, head, kept), 0, (capacity - kept) * bytes);
            }
          });
        });
  }

  const BindContext& node_;
  Routine& routine_;
  Heads heads_;
  int64_t batch_;
  int64_t count_;  ///< Of the new tokens.
  int64_t earlier_;
  int64_t total_;
  int64_t window_;
  /// Another layer has put the new tokens into the past.
  bool is_shared_;
  /// The cache keeps little more than the window.
  bool slides_;
  Place lengths_;
  Operand starts_;
  Operand ends_;
  Operand positions_;
};

}  // namespace

void bind_group_query_attention(const BindContext& node, Routine& routine) {
  GroupQueryAttention(node, routine).add();
}

}  // namespace onnxrun
