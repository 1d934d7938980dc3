// Activations that exporters spell out in several operators.
#include <numbers>

#include "engine/rewrite/fusion.h"
#include "engine/rewrite/passes.h"
#include "kernels/dispatch/registry.h"

namespace onnxrun {
namespace {

/// Whether a node's kernel computes just that function.
Pattern::Test computes(Unary function) {
  return [=](const Match& match, ValueId id) {
    return match.ask(id, formula_of) == Formula{function};
  };
}

}  // namespace

void fuse_activations(Editor& editor) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const Pattern x = anything();
  const Pattern erf = op("Erf", {scaled(x, 1 / sqrt2)});
  const Pattern tanh =
      op("Tanh", {scaled(x + scaled(op("Pow", {x, 3.0}), 0.044715), sqrt2 * inv_sqrtpi)});
  const Pattern hard_sigmoid = op("HardSigmoid", {x})
                                   .require(computes({Unary::Kind::hard_sigmoid, 1.0F / 6, 0.5F}),
                                            "has other constants than 1/6 and 1/2");
  // Paddle spells the gate of a hard swish as clip(x + 3, 0, 6) / 6.
  const Pattern relu6 =
      op("Clip", {x + 3.0})
          .require(computes({Unary::Kind::clip, 0, 6}), "has other limits than 0 and 6");
  Attributes by_tanh;
  by_tanh.set("approximate", "tanh");
  apply_fusions(editor, {
                            {"Gelu", scaled(x, erf + 1.0, 0.5), replace_with("Gelu", x)},
                            {"Gelu", scaled(x, tanh + 1.0, 0.5), replace_with("Gelu", x, by_tanh)},
                            {"Swish", x * op("Sigmoid", {x}), replace_with("Swish", x)},
                            {"HardSwish", (x * hard_sigmoid) | scaled(x, relu6, 1.0 / 6),
                             replace_with("HardSwish", x)},
                        });
}

}  // namespace onnxrun
