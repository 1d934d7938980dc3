#include "kernels/ops/gates.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "kernels/compose/arithmetic.h"
#include "kernels/simd/simd.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using Kind = Unary::Kind;

/// Alphas and betas are listed only for the activations that have them.
class Parameters {
 public:
  Parameters(const Attributes& attributes, std::string_view name)
      : values_(attributes.find<std::vector<float>>(name)) {}

  float next(float fallback) {
    return values_ != nullptr && taken_ < values_->size() ? (*values_)[taken_++] : fallback;
  }

 private:
  const std::vector<float>* values_;
  size_t taken_ = 0;
};

std::vector<Unary> activation_named(const std::string& given, Parameters& alpha, Parameters& beta) {
  std::string name = given;
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name == "relu") return {{Kind::relu}};
  if (name == "tanh") return {{Kind::tanh}};
  if (name == "sigmoid") return {{Kind::sigmoid}};
  if (name == "affine") return {{Kind::affine, alpha.next(1), beta.next(0)}};
  if (name == "leakyrelu") return {{Kind::leaky_relu, alpha.next(0.01F)}};
  if (name == "thresholdedrelu") return {{Kind::thresholded_relu, alpha.next(1)}};
  if (name == "scaledtanh")
    return {{Kind::affine, beta.next(1)}, {Kind::tanh}, {Kind::affine, alpha.next(1)}};
  if (name == "hardsigmoid") return {{Kind::hard_sigmoid, alpha.next(0.2F), beta.next(0.5F)}};
  if (name == "elu") return {{Kind::elu, alpha.next(1), 1}};
  if (name == "softsign") return {{Kind::softsign}};
  if (name == "softplus") return {{Kind::softplus}};
  throw Fault::malformed(format("has the unknown activation {}", quote(given)));
}

void apply(const Unary& function, const float* x, float* y, int64_t count) {
  apply_unary(function, x, y, count);
}

void apply(const Unary& function, const double* x, double* y, int64_t count) {
  std::transform(x, x + count, y, [&](double value) { return evaluate(function, value); });
}

void apply(Binary function, const float* a, const float* b, float* y, int64_t count) {
  simd::binary(function, a, b, y, count);
}

void apply(Binary function, const double* a, const double* b, double* y, int64_t count) {
  binary_function(function, DType::float64)(std::array<const void*, 2>{a, b}.data(), y, count);
}

}  // namespace

template <class T>
Gates<T>::Gates(const NodeView& node, int64_t hidden)
    : hidden_(hidden),
      count_(recurrence(node).gates),
      resets_first_(node.node().is("GRU") && !node.attributes().flag("linear_before_reset")),
      couples_forgetting_(node.attributes().flag("input_forget")),
      per_direction_(std::max<int64_t>(count_ - 1, 1)) {
  const Attributes& attributes = node.attributes();
  const auto* names = attributes.find<std::vector<std::string>>("activations");
  const size_t needed = per_direction_ * recurrence(node).directions;
  if (names != nullptr && names->size() < needed)
    throw Fault::malformed(format("needs {} activations, but has {}", needed, names->size()));
  Parameters alphas(attributes, "activation_alpha");
  Parameters betas(attributes, "activation_beta");
  for (size_t i = 0; i < needed; ++i) {
    const size_t which = i % per_direction_;
    const char* usual = count_ > 1 && which == 0 ? "Sigmoid" : "Tanh";
    Activation& activation = activations_.emplace_back(
        activation_named(names != nullptr ? (*names)[i] : usual, alphas, betas));
    // An LSTM's third activation is of its memory, and no gate.
    const auto* limit = attributes.find<float>("clip");
    if (limit != nullptr && which < 2)
      activation.insert(activation.begin(), {Kind::clip, -*limit, *limit});
  }
}

template <class T>
void Gates<T>::activate(const Cell<T>& cell, size_t which, T* x, int64_t gates) const {
  for (const Unary& function : activations_[(cell.direction * per_direction_) + which])
    apply(function, x, x, gates * hidden_);
}

template <class T>
void Gates<T>::combine(Binary function, const T* a, const T* b, T* y, int64_t gates) const {
  apply(function, a, b, y, gates * hidden_);
}

template <class T>
void Gates<T>::reset(const Cell<T>& cell) const {
  combine(Binary::add, cell.from_input, cell.from_state, cell.from_state, 2);
  activate(cell, 0, cell.from_state, 2);
  combine(Binary::multiply, cell.from_state + hidden_,
          resets_first_ ? cell.state : cell.from_state + (2 * hidden_), cell.spare);
}

template <class T>
void Gates<T>::advance(const Cell<T>& cell) const {
  if (count_ == 4) return advance_lstm(cell);
  if (count_ == 3) return advance_gru(cell);
  combine(Binary::add, cell.from_input, cell.from_state, cell.state);
  activate(cell, 0, cell.state);
}

template <class T>
void Gates<T>::advance_gru(const Cell<T>& cell) const {
  const T* update = cell.from_state;
  T* candidate = cell.from_state + (2 * hidden_);
  if (!resets_first_) reset(cell);
  combine(Binary::add, cell.from_input + (2 * hidden_), resets_first_ ? candidate : cell.spare,
          candidate);
  activate(cell, 1, candidate);
  combine(Binary::subtract, cell.state, candidate, cell.state);
  combine(Binary::multiply, cell.state, update, cell.state);
  combine(Binary::add, cell.state, candidate, cell.state);
}

template <class T>
void Gates<T>::advance_lstm(const Cell<T>& cell) const {
  T* input = cell.from_state;
  T* output = input + hidden_;
  T* forget = output + hidden_;
  T* candidate = forget + hidden_;
  const auto open = [&](T* gate) {
    if (cell.peepholes != nullptr) {
      combine(Binary::multiply, cell.peepholes + (gate - input), cell.memory, cell.spare);
      combine(Binary::add, gate, cell.spare, gate);
    }
    activate(cell, 0, gate);
  };
  combine(Binary::add, cell.from_input, cell.from_state, cell.from_state, 4);
  open(input);
  if (couples_forgetting_) {
    apply({Kind::affine, -1, 1}, input, forget, hidden_);
  } else {
    open(forget);
  }
  activate(cell, 1, candidate);
  combine(Binary::multiply, cell.memory, forget, cell.memory);
  combine(Binary::multiply, candidate, input, candidate);
  combine(Binary::add, cell.memory, candidate, cell.memory);
  open(output);
  std::copy_n(cell.memory, hidden_, cell.state);
  activate(cell, 2, cell.state);
  combine(Binary::multiply, cell.state, output, cell.state);
}

template class Gates<float>;
template class Gates<double>;

}  // namespace onnxrun
