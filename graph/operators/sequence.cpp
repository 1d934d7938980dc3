#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> sequence_schemas() {
  using enum Trait;
  return {
      {"ConcatFromSequence", "@sequence", {"axis", flag("new_axis")}},
      {"Optional", "*input?", {"type"}},
      {"OptionalGetElement", "*input"},
      {"OptionalHasElement", "*input?", {}, reads_shape_only},
      {"SequenceAt", "@sequence position"},
      {"SequenceConstruct", "input..."},
      {"SequenceEmpty", "", {type("dtype", DType::float32)}},
      {"SequenceErase", "@sequence position?"},
      {"SequenceInsert", "@sequence tensor position?"},
      {"SequenceLength", "@sequence", {}, reads_shape_only},
      {"SplitToSequence", "input $split?", {integer("axis", 0), flag("keepdims", true)}},
  };
}

}  // namespace onnxrun::schemas
