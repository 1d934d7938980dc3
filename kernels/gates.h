// What an RNN, a GRU or an LSTM does in one time step, between its matrix products.
#pragma once

#include <vector>

#include "kernels/functions.h"
#include "shape/node_view.h"

namespace onnxrun {

/// One sample in one direction.
struct Cell {
  int64_t direction;
  /// The two products, each with its bias and with all gates side by side. The second is used up.
  const float* from_input;
  float* from_state;
  float* state;
  float* memory;  ///< An LSTM's second state.
  float* spare;   ///< As long as a state.
  const float* peepholes;
};

class Gates {
 public:
  Gates(const NodeView& node, int64_t hidden);

  int64_t hidden() const { return hidden_; }
  int64_t count() const { return count_; }

  /// Whether the product of a GRU's last gate is taken of what `reset` leaves in `spare`.
  bool resets_first() const { return resets_first_; }
  void reset(const Cell& cell) const;
  void advance(const Cell& cell) const;

 private:
  using Activation = std::vector<Unary>;

  void activate(const Cell& cell, size_t which, float* x, int64_t gates = 1) const;
  void combine(Binary function, const float* a, const float* b, float* y, int64_t gates = 1) const;
  void advance_gru(const Cell& cell) const;
  void advance_lstm(const Cell& cell) const;

  int64_t hidden_;
  int64_t count_;
  bool resets_first_;
  bool couples_forgetting_;
  size_t per_direction_;
  std::vector<Activation> activations_;
};

}  // namespace onnxrun
