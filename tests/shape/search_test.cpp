// Faults of the search that only the sanitizers notice.
#include "shape/search/search.h"

#include <gtest/gtest.h>

#include "tests/support.h"

namespace onnxrun::test {
namespace {

TEST(Search, DoesNotFollowASizeIntoAConstantThatItHasReplaced) {
  const Model model = parse_model(R"(
      g (float[n, t] x) => (y, z)
      <int64[2] traced = {2, 3}, int64[3] positions = {0, 1, 2}, int64[3] zeros = {0, 0, 1}> {
        y = Reshape(x, traced)
        picked = Gather<axis = 1>(x, positions)
        z = Reshape(picked, zeros)
      })");
  const Solutions solutions = search_edits(model, Effort::repair);
  EXPECT_EQ(to_string(solutions.best[0]->facts()[id_of(model, "z")]), "float32[n, t, 1]");
}

}  // namespace
}  // namespace onnxrun::test
