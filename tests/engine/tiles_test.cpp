#include <gmock/gmock.h>

#include <numeric>

#include "tests/support.h"

namespace onnxrun::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

TEST(Tiles, AreAveragedWhereTheyOverlap) {
  const Session session =
      open_session("g (float[1,1,t] x) => (y) <int64 axis = {2}> { y = CumSum(x, axis) }");
  const Feeds feeds = {{"x", Tensor::of({1, 1, 7}, std::vector<int16_t>(7, 1))}};
  const Outputs outputs = session.run_tiled(feeds, {.tile = {4}, .blend = "constant"});
  EXPECT_THAT(values<float>(outputs["y"]), ElementsAre(1, 2, 3, 2.5, 2, 3, 4));
}

TEST(Tiles, AreReadByStridesAndWrittenWhereTheCallerSays) {
  const Session session = open_session("g (float[1,2,d,h,w] x) => (y) { y = Identity(x) }");
  const Shape shape = {1, 2, 3, 10, 7};
  std::vector<float> column_major(420);
  std::iota(column_major.begin(), column_major.end(), 0);
  std::vector<float> expected;
  for (int i = 0; i < 420; ++i)
    expected.push_back(
        column_major[(i / 210) + (2 * (i / 70 % 3)) + (6 * (i / 7 % 10)) + (60 * (i % 7))]);

  std::vector<float> result(420);
  TileOptions tiling{.tile = {4, 4, 3}, .overlap = 0.7, .strides = {{"x", {1, 1, 2, 6, 60}}}};
  tiling.allocate = [&](const std::string& /*name*/, DType type, const Shape& sizes) {
    return Tensor::borrow(type, sizes, result.data());
  };
  const Feeds feeds = {{"x", Tensor::of(shape, column_major)}};
  session.run_tiled(feeds, tiling);
  EXPECT_THAT(result, Pointwise(FloatNear(1e-3F), expected));

  tiling.argmax = true;
  tiling.allocate = {};
  EXPECT_THAT(values<uint8_t>(session.run_tiled(feeds, tiling)["y"]), testing::Each(1));
}

}  // namespace
}  // namespace onnxrun::test
