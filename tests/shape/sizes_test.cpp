#include <gtest/gtest.h>

#include "shape/sizes/analysis.h"
#include "tests/support.h"

namespace onnxrun {
namespace {

/// As in wav2vec2. The strides multiply to a period far too long to survey.
constexpr std::string_view windows = R"(g (float[1, 1, time] x) => (y) {
    a = MaxPool<kernel_shape = [10], strides = [5]>(x)
    b = MaxPool<kernel_shape = [30], strides = [20]>(a)
    c = MaxPool<kernel_shape = [30], strides = [20]>(b)
    y = MaxPool<kernel_shape = [2], strides = [2]>(c) })";

TEST(Sizes, TheLeastLengthBehindManyWindowsTakesNoSurvey) {
  const Model model = test::parse_model(windows);
  const Analysis analysis(model, {}, 50'000);
  ASSERT_EQ(analysis.rules().size(), 1U);
  EXPECT_EQ(analysis.rules()[0].text, "time must be at least 5055");
}

TEST(Sizes, ASessionTellsItsOutputsAlthoughItsRulesWouldTakeLongerThanLoading) {
  constexpr std::string_view periodic = R"(g (float[1, 1, time] x) => (y) {
      p = MaxPool<kernel_shape = [500], strides = [500]>(x)
      s = Constant<value = float[3] {1, 1, 500}>() u = Resize(p, "", s)
      y = Concat<axis = 1>(x, u) })";
  const Model model = test::parse_model(periodic);
  EXPECT_TRUE(Analysis(model, {}, 1'000'000).rules().empty());
  const Session session = test::open_session(periodic);
  EXPECT_EQ(to_string(session.outputs()[0]), "float32[1, 2, time]");
  EXPECT_EQ(session.smallest_sizes(), (Sizes{{"time", 500}}));
}

}  // namespace
}  // namespace onnxrun
