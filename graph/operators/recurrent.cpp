#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> recurrent_schemas() {
  const AttributeList cell = {"activation_alpha",
                              "activation_beta",
                              "activations",
                              "clip",
                              choice("direction", {"forward", "reverse", "bidirectional"}),
                              "hidden_size",
                              flag("layout").since(14),
                              plain("output_sequence").before(7)};
  return {
      {"GRU", "X W R B? sequence_lens? initial_h?",
       with(cell, {flag("linear_before_reset").since(3)})},
      {"LSTM", "X W R B? sequence_lens? initial_h? initial_c? P?",
       with(cell, {flag("input_forget")})},
      {"RNN", "X W R B? sequence_lens? initial_h?", cell},
  };
}

}  // namespace onnxrun::schemas
