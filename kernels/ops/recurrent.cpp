// RNN, GRU and LSTM. The inputs of all time steps are multiplied at once, and the states step by
// step.
#include <algorithm>
#include <array>
#include <numeric>

#include "graph/core/memory.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/matrices.h"
#include "kernels/native/product.h"
#include "kernels/ops/families.h"
#include "kernels/ops/gates.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using DType::float32;

/// W and R, with each gate of each direction as a group. Empty for float64, which is not packed.
using GateWeights = std::array<Panels, 2>;

/// Runs the time steps. Directions and samples are independent, so threads share those out.
template <class T>
class Unrolling {
  static constexpr DType type = dtype_of<T>;
  /// Only float32 has packed weights.
  static constexpr bool packs = type == float32;

 public:
  /// `y` is [time, direction, batch, hidden], and each state is [direction, batch, hidden].
  Unrolling(const BindContext& node, Routine& routine, const Recurrence& sizes, Operand y,
            std::array<Operand, 2> states, const GateWeights& packed)
      : gates_(node, sizes.hidden.number()),
        width_(sizes.gates * gates_.hidden()),
        is_reversed_(node.attributes().text("direction") == "reverse"),
        y_(std::move(y)),
        states_(std::move(states)) {
    const int64_t directions = y_.shape[1];
    const int64_t batch = y_.shape[2];
    bias_ = routine.read_as(node.in_or(3, routine, type, 0).broadcast_to({directions, 2 * width_}),
                            type);
    if (node.has_input(4)) lengths_ = routine.read_as(node.in(4), DType::int64).place;
    if (node.has_input(7)) peepholes_ = routine.read_as(node.in(7), type).place;
    from_input_ = routine.temporary(type, {y_.shape[0], batch, directions, width_});
    from_state_ = routine.temporary(type, {directions, batch, width_});
    spare_ = routine.temporary(type, states_[0].shape);

    const Operand x =
        routine.read_as(sizes.batch_first ? node.in(0).permuted({1, 0, 2}) : node.in(0), type);
    if constexpr (packs) {
      weights_ = packed[1];
      project_inputs_in_panels(routine, x, packed[0]);
    } else {
      weights_.data = routine.read_as(node.in(2), type).place;
      add_matmul(routine, x,
                 routine.read_as(node.in(1), type)
                     .reshaped({directions * width_, x.shape[2]})
                     .permuted({1, 0}),
                 from_input_.reshaped({y_.shape[0], batch, directions * width_}));
      add_binary(routine, Binary::add, from_input_, bias_.sliced(1, 0, width_), from_input_);
    }
    routine.flops = 2.0 * static_cast<double>(from_input_.size()) *
                    static_cast<double>(x.shape[2] + gates_.hidden());
    threads_ = threads_worth(routine.flops / 2);
  }

  void operator()(const Call& call) const {
    const int64_t batch = y_.shape[2];
    for (int64_t sample = 0; sample < batch; ++sample) {
      const int64_t length = length_of(call, sample);
      if (length >= 0 && length <= y_.shape[0]) continue;
      throw Fault::in_data(format("got the length {} for a sequence of {}", length, y_.shape[0]),
                           4);
    }
    const int64_t parts = std::min(divide_up(threads_, y_.shape[1]), batch);
    parallel_tasks(y_.shape[1] * parts, threads_, [&](int64_t task, Worker) {
      const int64_t first = batch * (task % parts) / parts;
      unroll(call, task / parts, first, (batch * ((task % parts) + 1) / parts) - first);
    });
  }

 private:
  void project_inputs_in_panels(Routine& routine, const Operand& x, const Panels& weights) const {
    const int64_t columns = y_.shape[1] * width_;
    ProductRows rows{
        .count = x.size(0, 2), .x_stride = x.shape[2], .y_stride = columns, .groups = {}};
    for (int64_t column = 0; column < columns; column += gates_.hidden())
      rows.groups.push_back({0, column, column + (column / width_ * width_)});
    if (rows.count == 0) return;
    add_panel_product(
        routine, "packed", x.place, weights.data,
        {weights.layout, std::move(rows), from_input_.place, Epilogue(routine, bias_)});
  }

  int64_t length_of(const Call& call, int64_t sample) const {
    return lengths_ ? call.at<int64_t>(*lengths_)[sample] : y_.shape[0];
  }

  static T* row_of(const Call& call, const Operand& operand, std::initializer_list<int64_t> index) {
    return call.at<T>(operand.place) +
           std::inner_product(index.begin(), index.end(), operand.strides.begin(), int64_t{0});
  }

  /// The gates [first_gate, last_gate) of `from_state_`, for `count` samples.
  void project(const Call& call, const Operand& state, int64_t direction, int64_t first,
               int64_t count, int64_t first_gate, int64_t last_gate, bool /*backwards*/) const
    requires(!packs)
  {
    const int64_t hidden = gates_.hidden();
    for (int64_t sample = first; sample < first + count; ++sample) {
      const T* values = row_of(call, state, {direction, sample});
      for (int64_t column = first_gate * hidden; column < last_gate * hidden; ++column) {
        *row_of(call, from_state_, {direction, sample, column}) = std::inner_product(
            values, values + hidden,
            call.at<T>(weights_.data) + (((direction * width_) + column) * hidden),
            *row_of(call, bias_, {direction, width_ + column}));
      }
    }
  }

  void project(const Call& call, const Operand& state, int64_t direction, int64_t first,
               int64_t count, int64_t first_gate, int64_t last_gate, bool backwards) const
    requires packs
  {
    const int64_t hidden = gates_.hidden();
    const int64_t per_gate = std::ssize(weights_.layout.panels) / y_.shape[1] / gates_.count();
    const Panel* panels =
        &weights_.layout.panels[((direction * gates_.count()) + first_gate) * per_gate];
    // The threads meet once for each time step, which only a large matrix repays.
    parallel_for((last_gate - first_gate) * per_gate, count * hidden * panels->width / 8,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     const Panel& panel = panels[backwards ? begin + end - 1 - i : i];
                     const int64_t column = (panel.group % gates_.count() * hidden) + panel.column;
                     simd::multiply({.x = row_of(call, state, {direction, first}),
                                     .y = row_of(call, from_state_, {direction, first, column}),
                                     .count = count,
                                     .x_stride = hidden,
                                     .y_stride = width_,
                                     .length = hidden},
                                    call.at<T>(weights_.data) + panel.offset, panel.width,
                                    {row_of(call, bias_, {direction, width_ + column})});
                   }
                 });
  }

  void unroll(const Call& call, int64_t direction, int64_t first, int64_t count) const {
    const int64_t hidden = gates_.hidden();
    const bool runs_backwards = is_reversed_ || direction == 1;
    for (int64_t step = 0; step < y_.shape[0]; ++step) {
      const auto for_each_sample = [&](const auto& visit) {
        for (int64_t sample = first; sample < first + count; ++sample) {
          const int64_t length = length_of(call, sample);
          const int64_t time = runs_backwards && step < length ? length - 1 - step : step;
          visit(Cell<T>{direction, row_of(call, from_input_, {time, sample, direction}),
                        row_of(call, from_state_, {direction, sample}),
                        row_of(call, states_[0], {direction, sample}),
                        row_of(call, states_[1], {direction, sample}),
                        row_of(call, spare_, {direction, sample}),
                        peepholes_ ? call.at<T>(*peepholes_) + (3 * direction * hidden) : nullptr},
                step < length, row_of(call, y_, {time, direction, sample}));
        }
      };
      // Going to and fro over the weights begins with those that are still cached.
      const bool backwards = step % 2 == 1;
      project(call, states_[0], direction, first, count, 0,
              gates_.count() - (gates_.resets_first() ? 1 : 0), backwards);
      if (gates_.resets_first()) {
        for_each_sample([&](const Cell<T>& cell, bool, T*) { gates_.reset(cell); });
        project(call, spare_, direction, first, count, 2, 3, backwards);
      }
      for_each_sample([&](const Cell<T>& cell, bool is_running, T* result) {
        if (is_running) {
          gates_.advance(cell);
          std::copy_n(cell.state, hidden, result);
        } else {
          std::fill_n(result, hidden, 0);
        }
      });
    }
    // As in ONNX Runtime, a sequence that is said to be empty ends in zeros.
    for (int64_t sample = first; lengths_ && sample < first + count; ++sample) {
      if (length_of(call, sample) > 0) continue;
      for (const Operand& state : states_)
        std::fill_n(row_of(call, state, {direction, sample}), hidden, 0);
    }
  }

  Gates<T> gates_;
  int64_t width_;  ///< Of all gates together.
  bool is_reversed_;
  Operand y_;
  std::array<Operand, 2> states_;
  Panels weights_;
  Operand bias_;
  std::optional<Place> lengths_;
  std::optional<Place> peepholes_;
  Operand from_input_;
  Operand from_state_;
  Operand spare_;
  int64_t threads_;
};

void recurrent(const BindContext& node, Routine& routine, const GateWeights& packed) {
  const DType type = compute_type(node.type(0));
  if (node.in(1).size() == 0) throw Fault::unsupported("is not supported without features");
  const Recurrence sizes = recurrence(node);
  const auto time_first = [&](const Operand& state) {
    return sizes.batch_first ? state.permuted({1, 0, 2}) : state;
  };
  std::array<Operand, 2> states;
  for (size_t i = 0; i < states.size(); ++i) {
    states[i] =
        routine.temporary(type, {sizes.directions, sizes.batch.number(), sizes.hidden.number()});
    routine.copy(node.has_input(5 + i) ? time_first(node.in(5 + i)) : routine.scalar(type, 0),
                 states[i]);
  }
  routine.write_as(sizes.batch_first ? node.out().permuted({1, 2, 0, 3}) : node.out(), type, {},
                   [&](const Operand& y) {
                     visit_real_type(type, [&]<class T>(T) {
                       routine.add("simd", Unrolling<T>(node, routine, sizes, y, states, packed));
                     });
                   });
  for (size_t i = 0; i < states.size(); ++i) {
    if (node.has_output(1 + i)) routine.copy(states[i], time_first(node.out(1 + i)));
  }
}

class PackedGates : public Implementation {
 public:
  static Prepared prepare(const PrepareContext& node) {
    const auto is_empty = [&](size_t i) { return element_count(node.weights_shape(i)) == 0; };
    const bool suits = compute_type(node.type(0)) == float32 && !is_empty(1) && !is_empty(2);
    return suits ? std::make_shared<PackedGates>(node, recurrence(node).gates) : nullptr;
  }

  PackedGates(const PrepareContext& node, int64_t gates) {
    for (size_t input = 1; PanelLayout& layout : layouts_) {
      const Shape shape = node.weights_shape(input);
      layout = {shape[0] * gates, shape[2], shape[1] / gates};
      prepack(node, input++,
              panel_packing(layout, [depth = layout.depth, hidden = layout.columns](
                                        const void* data, int64_t group) {
                return MatrixSource{data, 1, depth}.advanced(group * hidden * depth);
              }));
    }
  }

  void bind(const BindContext& node, Routine& routine) const override {
    recurrent(node, routine,
              {{{layouts_[0], packed(node, routine, 1)}, {layouts_[1], packed(node, routine, 2)}}});
  }

 private:
  std::array<PanelLayout, 2> layouts_;
};

Kernel recurrent_kernel(std::string_view op) {
  return choice_of(op, LayoutPolicy::any_input, {PackedGates::prepare},
                   [](const BindContext& node, Routine& routine) { recurrent(node, routine, {}); });
}

}  // namespace

std::vector<Kernel> recurrent_kernels() {
  return {recurrent_kernel("GRU"), recurrent_kernel("LSTM"), recurrent_kernel("RNN")};
}

}  // namespace onnxrun
