#include <gmock/gmock.h>

#include "graph/core/text.h"
#include "tests/support.h"

namespace onnxrun::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// A model that makes y by one call.
Inferred call(std::string_view inputs, std::string_view node, std::string_view weights = "") {
  return infer(format("g ({}) => (y) <{}> {{ y = {} }}", inputs, weights, node));
}

Inferred reshape(std::string_view shape, std::string_view target, int allow_zero = 0) {
  return call(format("float[{}] x", shape), format("Reshape<allowzero = {}>(x, s)", allow_zero),
              format("int64[{}] s = {{{}}}", std::ranges::count(target, ',') + 1, target));
}

TEST(Conv, GivesClosedFormsOnEachSpatialAxis) {
  const auto shapes =
      call("float[n,3,d,h,w] x, float[8,3,3,3,3] k",
           "Conv<pads = [1,1,0,1,1,0], strides = [1,2,1], dilations = [1,1,2]>(x, k)");
  EXPECT_EQ(shapes.of("y"), "float32[n, 8, d, (h+1)//2, w-4]");
}

TEST(Conv, RefusesOtherChannelsThanItsWeightsHave) {
  const auto shapes = call("float[n,4,h] x, float[8,3,3] k", "Conv(x, k)");
  EXPECT_THAT(shapes.faults, ElementsAre(HasSubstr("channel")));
  EXPECT_EQ(shapes.of("y"), "unknown");
}

TEST(ConvTranspose, UndoesAStride) {
  const auto shapes =
      call("float[n,8,h] x, float[8,3,3] k",
           "ConvTranspose<pads = [1,1], strides = [2], output_padding = [1]>(x, k)");
  EXPECT_EQ(shapes.of("y"), "float32[n, 3, 2*h]");
}

TEST(MaxPool, DropsALastWindowThatStartsInThePadding) {
  const auto pool = "MaxPool<kernel_shape = [2], strides = [2], pads = [1,1], ceil_mode = 1>(x)";
  EXPECT_EQ(call("float[1,1,5] x", pool).of("y"), "float32[1, 1, 3]");
}

TEST(MaxPool, RoundsUpWithSamePadding) {
  const auto pool = R"(MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER">(x))";
  EXPECT_EQ(call("float[n,c,h] x", pool).of("y"), "float32[n, c, (h+1)//2]");
}

TEST(Gemm, HonoursBothTranspositions) {
  EXPECT_EQ(call("float[4,m] a, float[n,4] b", "Gemm<transA = 1, transB = 1>(a, b)").of("y"),
            "float32[m, n]");
}

TEST(MatMul, BroadcastsBatchesAndDropsTheAxisOfAVector) {
  EXPECT_EQ(call("float[n,1,t,4] a, float[8,4,5] b", "MatMul(a, b)").of("y"),
            "float32[n, 8, t, 5]");
  EXPECT_EQ(call("float[n,t,4] a, float[4] b", "MatMul(a, b)").of("y"), "float32[n, t]");
}

TEST(Broadcast, TakesTheLargerOfTwoFreeSizes) {
  EXPECT_EQ(call("float[n,1] a, float[m,3] b", "Less(a, b)").of("y"), "bool[max(n, m), 3]");
}

TEST(Pad, KeepsAnUnknownBatchUnknown) {
  EXPECT_EQ(call("float[batch,4] x", "Pad(x, pads)", "int64[4] pads = {0,1,0,1}").of("y"),
            "float32[batch, 6]");
}

TEST(Concat, AddsUpItsAxis) {
  EXPECT_EQ(call("float[n,past] a, float[n,1] b", "Concat<axis = -1>(a, b, a)").of("y"),
            "float32[n, 2*past+1]");
}

TEST(Slice, ClampsItsEnd) {
  const auto slice = [](std::string_view start, std::string_view end) {
    const std::string weights = format("int64[1] s = {{{}}}, int64[1] e = {{{}}}", start, end);
    return call("float[t] x", "Slice(x, s, e)", weights).of("y");
  };
  EXPECT_EQ(slice("1", "9223372036854775807"), "float32[t-1]");
  EXPECT_EQ(slice("0", "512"), "float32[min(t, 512)]");
}

TEST(Resize, FloorsTheScaledSize) {
  EXPECT_EQ(call("float[n,3,h,w] x", "Resize(x, , s)", "float[4] s = {1,1,2,0.5}").of("y"),
            "float32[n, 3, 2*h, w//2]");
}

TEST(NonZero, HasASizeThatDependsOnData) {
  EXPECT_EQ(call("float[n,3] x", "NonZero(x)").of("y"), "int64[2, ?]");
}

TEST(Squeeze, LosesTheRankIfAFreeSizeMightBeOne) {
  EXPECT_EQ(call("float[n,1,3] x", "Squeeze(x)").of("y"), "float32[...]");
}

TEST(Reshape, WorksOutMinusOne) {
  EXPECT_EQ(reshape("batch,time,512", "-1,64").of("y"), "float32[8*batch*time, 64]");
}

TEST(Reshape, CopiesTheSizeForAZero) {
  EXPECT_EQ(reshape("batch,time,512", "0,0,8,-1").of("y"), "float32[batch, time, 8, 64]");
  EXPECT_THAT(reshape("6", "6,0").faults, ElementsAre(HasSubstr("cannot copy axis 1")));
}

TEST(Reshape, TakesAZeroLiterallyWithAllowZero) {
  const auto shapes = infer(R"(g () => (y) <float[3,0] x = {}, int64[2] s = {0,5}> {
    y = Reshape<allowzero = 1>(x, s) })");
  EXPECT_EQ(shapes.of("y"), "float32[0, 5]");
  EXPECT_THAT(reshape("2,3", "0,3", 1).faults, ElementsAre("cannot turn 6 elements into 0"));
  EXPECT_THAT(reshape("2,3", "0,-1", 1).faults, ElementsAre(HasSubstr("another size is 0")));
}

TEST(Reshape, RefusesTargetsThatCannotFit) {
  EXPECT_THAT(reshape("2,3", "4,2").faults, ElementsAre("cannot turn 6 elements into 8"));
  EXPECT_THAT(reshape("2,3", "4,-1").faults,
              ElementsAre("cannot divide 6 elements into pieces of 4"));
  EXPECT_THAT(reshape("2,3", "-1,-1").faults, ElementsAre(HasSubstr("more than one -1")));
  EXPECT_THAT(reshape("2,3", "-2,-3").faults, ElementsAre(HasSubstr("has the size -2")));
}

TEST(Reshape, IsNotFooledByAProductThatWrapsAround) {
  // 4 * (2^62 + 1) is 4 in 64 bits.
  EXPECT_THAT(reshape("4", "4,4611686018427387905").faults, ElementsAre(HasSubstr("overflow")));
}

TEST(Reshape, FollowsATargetThatIsComputedFromShapes) {
  const auto shapes = infer(R"(g (float[batch,time,12] x) => (y)
    <int64[1] first = {0}, int64[1] rest = {-1}, int64[1] four = {4}> {
      shape = Shape(x)
      leading = Gather(shape, first)
      target = Concat<axis = 0>(leading, rest, four)
      y = Reshape(x, target) })");
  EXPECT_EQ(shapes.values_of("target"), "[batch, -1, 4]");
  EXPECT_EQ(shapes.of("y"), "float32[batch, 3*time, 4]");
}

TEST(Inference, TakesNoDeclaredZeroOrMinusOneForASize) {
  EXPECT_EQ(call("float[0,-1,?] x", "Relu(x)").of("y"), "float32[x_0, x_1, x_2]");
}

TEST(Inference, IgnoresWhatTheFileClaimsAboutResults) {
  const auto shapes =
      infer("g (float[n] x) => (int64[7] y) <float[2,2] a> {a = Neg(x) y = Neg(a)}");
  EXPECT_EQ(shapes.of("y"), "float32[n]");
}

TEST(Inference, ReportsEachFaultOnceAtItsCause) {
  const auto shapes = infer(R"(g (float[2] a, float[3] b) => (y, z) {
    sum = Add(a, b)
    y = MatMul(sum, b)
    z = MatMul(a, b) })");
  EXPECT_EQ(shapes.faults.size(), 2);
}

TEST(If, KeepsWhatBothBranchesAgreeOn) {
  const auto shapes = infer(R"(g (bool c, float[n,2] x) => (y) {
    y = If(c) <then_branch = t () => (a) { a = Relu(x) },
               else_branch = e () => (b) { b = Concat<axis = 1>(x, x) }> })");
  EXPECT_EQ(shapes.of("y"), "float32[n, ?]");
}

TEST(Loop, ForgetsOnlyTheSizesThatGrow) {
  const auto shapes = infer(R"(g (float[n,2] x) => (last, all) <int64 trips = {3}> {
    last, all = Loop(trips, , x) <body = b (i, go, state) => (go, grown, item) {
      grown = Concat<axis = 1>(state, x)
      item = Relu(x) }> })");
  EXPECT_EQ(shapes.of("last"), "float32[n, ?]");
  EXPECT_EQ(shapes.of("all"), "float32[3, n, 2]");
}

}  // namespace
}  // namespace onnxrun::test
