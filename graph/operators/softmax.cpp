#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> softmax_schemas() {
  using enum Trait;
  const AttributeList along_axis = {integer("axis", 1).before(13), integer("axis", -1).since(13),
                                    implied("includes_later_axes").before(13)};
  const AttributeList loss = {"ignore_index", choice("reduction", {"mean", "sum", "none"})};
  return {
      {"Hardmax", "input", along_axis},
      {"LogSoftmax", "input", along_axis},
      {"NegativeLogLikelihoodLoss", "input target weight?", loss},
      {"Softmax", "input", along_axis, widens},
      {"SoftmaxCrossEntropyLoss", "scores labels weights?", loss},
  };
}

}  // namespace onnxrun::schemas
