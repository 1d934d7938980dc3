// What an RNN, a GRU or an LSTM does in one time step, between its matrix products.
#pragma once

#include <vector>

#include "kernels/simd/functions.h"
#include "shape/facts/node_view.h"

namespace onnxrun {

/// One sample in one direction.
template <class T>
struct Cell {
  int64_t direction;
  /// The two products, each with its bias and with all gates side by side. The second is used up.
  const T* from_input;
  T* from_state;
  T* state;
  T* memory;  ///< An LSTM's second state.
  T* spare;   ///< As long as a state.
  const T* peepholes;
};

/// T is float or double.
template <class T>
class Gates {
 public:
  Gates(const NodeView& node, int64_t hidden);

  int64_t hidden() const { return hidden_; }
  int64_t count() const { return count_; }

  /// Whether the product of a GRU's last gate is taken of what `reset` leaves in `spare`.
  bool resets_first() const { return resets_first_; }
  void reset(const Cell<T>& cell) const;
  void advance(const Cell<T>& cell) const;

 private:
  using Activation = std::vector<Unary>;

  void activate(const Cell<T>& cell, size_t which, T* x, int64_t gates = 1) const;
  void combine(Binary function, const T* a, const T* b, T* y, int64_t gates = 1) const;
  void advance_gru(const Cell<T>& cell) const;
  void advance_lstm(const Cell<T>& cell) const;

  int64_t hidden_;
  int64_t count_;
  bool resets_first_;
  bool couples_forgetting_;
  size_t per_direction_;
  std::vector<Activation> activations_;
};

}  // namespace onnxrun
