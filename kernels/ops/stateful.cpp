// Layers that carry a state of fixed size from token to token.
#include <algorithm>
#include <cmath>

#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/unfold.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Each head of the values has a matrix as its state, with a row for each element of a key.
template <class T>
class LinearAttention {
  static constexpr DType type = dtype_of<T>;

 public:
  LinearAttention(const BindContext& node, Routine& routine, const Operand& state, const Operand& y,
                  const std::optional<Place>& trajectory)
      : times_(y.shape[1]),
        heads_(state.shape[1]),
        rows_(state.shape[2]),
        columns_(state.shape[3]),
        query_heads_(recurrent_heads(node).queries.number()),
        key_heads_(recurrent_heads(node).keys.number()),
        states_(state.size(0, 2)),
        scale_(node.attributes().real("scale")),
        queries_(routine.read_as(node.in(0), type).place),
        keys_(routine.read_as(node.in(1), type).place),
        values_(routine.read_as(node.in(2), type).place),
        state_(state.place),
        y_(y.place),
        trajectory_(trajectory) {
    if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<T>(rows_));
    const Shape per_head = {y.shape[0], times_, heads_};
    if (node.has_input(4)) {
      const Operand factors = routine.temporary(type, {y.shape[0], times_, heads_, rows_});
      add_unary(routine, {Unary::Kind::exp}, node.in(4).split(2, node.in(4).shape[2] / heads_),
                factors);
      decays_ = factors.place;
    }
    if (node.has_input(5)) rates_ = routine.read_as(node.in(5).broadcast_to(per_head), type).place;
  }

  void operator()(const Call& call) const {
    const int64_t size = rows_ * columns_;
    parallel_for(states_, times_ * size, [&](int64_t begin, int64_t end) {
      std::vector<T> update(columns_);
      for (int64_t i = begin; i < end; ++i) {
        T* state = call.at<T>(state_) + (i * size);
        for (int64_t time = 0; time < times_; ++time) {
          const int64_t token = (((i / heads_ * times_) + time) * heads_) + (i % heads_);
          advance(call, state, token, update.data());
          if (trajectory_) std::copy_n(state, size, call.at<T>(*trajectory_) + (token * size));
        }
      }
    });
  }

 private:
  /// result = factor * (vector times state)
  void read(const T* state, const T* vector, T factor, T* result) const {
    std::fill_n(result, columns_, 0);
    for (int64_t r = 0; r < rows_; ++r)
      accumulate_scaled(state + (r * columns_), factor * vector[r], result, columns_);
  }

  /// `token` counts over samples, times and heads.
  void advance(const Call& call, T* state, int64_t token, T* update) const {
    const T* key = call.at<T>(keys_) + (token / (heads_ / key_heads_) * rows_);
    const T* value = call.at<T>(values_) + (token * columns_);
    for (int64_t r = 0; decays_ && r < rows_; ++r) {
      const T decay = call.at<T>(*decays_)[(token * rows_) + r];
      for (T& element : std::span(state + (r * columns_), columns_)) element *= decay;
    }
    if (rates_) {
      const T rate = call.at<T>(*rates_)[token];
      read(state, key, -rate, update);
      accumulate_scaled(value, rate, update, columns_);
    }
    for (int64_t r = 0; r < rows_; ++r)
      accumulate_scaled(rates_ ? update : value, key[r], state + (r * columns_), columns_);
    // Either several queries read one state, or several states serve one query.
    const int64_t readers = std::max<int64_t>(query_heads_ / heads_, 1);
    const int64_t sharers = std::max<int64_t>(heads_ / query_heads_, 1);
    for (int64_t output = token * readers; output < (token + 1) * readers; ++output)
      read(state, call.at<T>(queries_) + (output / sharers * rows_), scale_,
           call.at<T>(y_) + (output * columns_));
  }

  int64_t times_;
  int64_t heads_;
  int64_t rows_;
  int64_t columns_;
  int64_t query_heads_;
  int64_t key_heads_;
  int64_t states_;
  T scale_;
  Place queries_;
  Place keys_;
  Place values_;
  Place state_;
  Place y_;
  std::optional<Place> trajectory_;
  std::optional<Place> decays_;
  std::optional<Place> rates_;
};

void linear_attention(const BindContext& node, Routine& routine) {
  const DType type = compute_type(node.type(0));
  const RecurrentHeads heads = recurrent_heads(node);
  const Operand state = routine.temporary(
      type, numbers({node.size({0, 0}), heads.states, heads.key_size, heads.value_size}));
  routine.copy(node.in_or(3, routine, type, 0), state);
  const auto add = [&](const std::optional<Place>& trajectory) {
    routine.write_as(node.out(), type, {}, [&](const Operand& y) {
      visit_real_type(type, [&]<class T>(T) {
        routine.add("loop", LinearAttention<T>(node, routine, state, y, trajectory));
      });
    });
  };
  if (node.has_output(2)) {
    routine.write_as(node.out(2), type, {}, [&](const Operand& states) { add(states.place); });
  } else {
    add({});
  }
  if (node.has_output(1)) routine.copy(state, node.out(1));
}

void causal_conv(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  const DType type = compute_type(x.type);
  const int64_t length = x.shape[2];
  const int64_t dilation = node.attributes().integer("dilation");
  const int64_t kept = (node.in(1).shape[2] - 1) * dilation;
  // Channels-last, since a step of decoding has many channels and one position.
  const Operand history =
      routine.temporary(type, {x.shape[0], x.shape[1], kept + length}, channels_last(3));
  routine.copy(node.in_or(3, routine, type, 0), history.sliced(2, 0, kept));
  routine.copy(x, history.sliced(2, kept, length));
  routine.write_as(node.out(), type, channels_last(3), [&](const Operand& y) {
    const Operand term = routine.temporary(type, y.shape, channels_last(3));
    routine.copy(per_channel(node.in_or(2, routine, type, 0), 3), y);
    for (int64_t tap = 0; tap < node.in(1).shape[2]; ++tap) {
      add_binary(routine, Binary::multiply, history.sliced(2, tap * dilation, length),
                 node.in(1).sliced(2, tap, 1).permuted({1, 0, 2}), term);
      add_binary(routine, Binary::add, y, term, y);
    }
    if (node.attributes().text("activation") != "none")
      add_unary(routine, {Unary::Kind::swish, 1}, y, y);
  });
  if (node.has_output(1)) routine.copy(history.sliced(2, length, kept), node.out(1));
}

}  // namespace

std::vector<Kernel> stateful_kernels() {
  return {
      {"CausalConvWithState", causal_conv, LayoutPolicy::any_input},
      {"LinearAttention", linear_attention, LayoutPolicy::any_input},
      {"com.microsoft.CausalConvWithState", causal_conv, LayoutPolicy::any_input},
      {"com.microsoft.LinearAttention", linear_attention, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
