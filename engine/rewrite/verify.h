// Catches a rewrite that breaks the graph, at the pass that does so and not in some later run.
#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "shape/infer/inference.h"

namespace onnxrun {

class Verifier {
 public:
  /// Notes what holds for the model before any rewrite.
  explicit Verifier(const Model& model);

  /// Throws a std::logic_error that names the pass unless each value is made once, before it is
  /// read; the rules accept each node that they accepted before; and the outputs are as they were.
  void verify(std::string_view pass);

 private:
  const Model& model_;
  /// The origins of the nodes that their rules refuse.
  std::set<int32_t> faulty_;
  std::vector<Fact> outputs_;
};

}  // namespace onnxrun
