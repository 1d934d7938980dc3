#include <gtest/gtest.h>

#include <algorithm>

#include "engine/compile/plan.h"
#include "graph/core/text.h"
#include "tests/support.h"

namespace onnxrun {
namespace {

bool are_planned_as_twins(std::string_view first, std::string_view second) {
  Model model = test::parse_model(
      format("g (float[n] a, float[n] b, float low, float high) => (y, z) {{ y = {} z = {} }}",
             first, second));
  const Plans plans = make_plans(std::move(model), true, {});
  return std::ranges::any_of(plans.plain.steps,
                             [](const Step& step) { return step.twin.has_value(); });
}

// Results cannot show this, since an omitted input has no slot whose facts could be compared.
TEST(Twins, OmitTheSameInputs) {
  EXPECT_TRUE(are_planned_as_twins(R"(Clip(a, "", high))", R"(Clip(b, "", low))"));
  EXPECT_FALSE(are_planned_as_twins(R"(Clip(a, "", high))", "Clip(b, low, high)"));
  EXPECT_FALSE(are_planned_as_twins("Clip(a, low, high)", R"(Clip(b, "", high))"));
}

}  // namespace
}  // namespace onnxrun
