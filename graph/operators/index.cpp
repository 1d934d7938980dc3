#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> index_schemas() {
  using enum Trait;
  const AttributeSchema reduction =
      choice("reduction", {"none", "add", "mul", "min", "max", "mean"}).since(16);
  return {
      {"Gather", "data indices", {integer("axis", 0)}, moves},
      {"GatherElements", "data indices", {integer("axis", 0)}, moves},
      {"GatherND", "data indices", {integer("batch_dims", 0).since(12)}, moves},
      {"OneHot",
       "indices $depth values",
       {integer("axis", -1), implied("ignores_negative_indices").before(11)},
       moves},
      {"ReverseSequence",
       "input sequence_lens",
       {integer("batch_axis", 1), integer("time_axis", 0)},
       moves},
      {"Scatter", "data indices updates", {integer("axis", 0)}, moves},
      {"ScatterElements", "data indices updates", {integer("axis", 0), reduction}, moves},
      {"ScatterND", "data indices updates", {reduction}, moves},
      {"TensorScatter",
       "past_cache update write_indices?",
       {integer("axis", -2), choice("mode", {"linear", "circular"})},
       moves},
  };
}

}  // namespace onnxrun::schemas
