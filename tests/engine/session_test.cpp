#include <gmock/gmock.h>

#include <set>
#include <thread>

#include "graph/core/memory.h"
#include "tests/support.h"

namespace onnxrun::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view perceptron = R"(g (float[n,2] x) => (y)
  <float[2,2] w = {1, 2, 3, 4}, float[2,1] v = {1, -2}> {
    product = MatMul(x, w)
    hidden = Relu(product)
    y = MatMul(hidden, v) })";

/// The perceptron turns each of these rows into -8 * `value`.
Feeds rows_of(int64_t count, float value) {
  return {{"x", Tensor::of({count, 2}, std::vector(2 * count, value))}};
}

TEST(Session, NeedsItsBytesOnlyWhileItIsCreated) {
  std::string bytes = model_bytes(perceptron);
  const Session session = open_bytes(bytes);
  std::ranges::fill(bytes, '\0');
  EXPECT_THAT(values<float>(session.run(rows_of(2, 1))["y"]), ElementsAre(-8, -8));
  EXPECT_THAT(values<float>(session.run(rows_of(1, 1), {"product"})[0]), ElementsAre(4, 6));
}

TEST(Session, DescribesItsInputsAndOutputs) {
  const Session session = open_session(R"(g (float[batch,3,h] x, int64[] any) => (y, found, same) {
    y = MaxPool<kernel_shape = [3], strides = [2], pads = [1,1]>(x)
    found = NonZero(x)
    same = Identity(any) })");
  std::vector<std::string> described;
  for (const auto* infos : {&session.inputs(), &session.outputs()}) {
    for (const TensorInfo& info : *infos) described.push_back(info.name + " " + to_string(info));
  }
  EXPECT_THAT(described,
              ElementsAre("x float32[batch, 3, h]", "any int64[...]",
                          "y float32[batch, 3, (h+1)//2]", "found int64[3, ?]", "same int64[...]"));
  const std::vector<Extent> shape = session.inputs()[0].shape.value();
  EXPECT_EQ(shape[0].size, std::nullopt);
  EXPECT_EQ(shape[1].size, 3);
}

TEST(Session, NeverWritesToABorrowedFeed) {
  const std::vector<float> original = values<float>(normal({64}));
  for (const bool optimize : {true, false}) {
    const Session session = open_session(R"(g (float[8,8] x) => (y) {
      alias = Flatten<axis = 0>(x)
      a = Relu(alias)
      b = Neg(a)
      y = Softmax(b) })",
                                         {.optimize = optimize});
    std::vector<float> data = original;
    session.run({{"x", Tensor::borrow(DType::float32, {8, 8}, data.data())}});
    EXPECT_EQ(data, original);
  }
}

TEST(Session, GivesOutputsThatShareMemoryWithNothing) {
  const Session session = open_session(R"(g (float[1] x) => (x, alias, w, shape, y, twin)
    <float[1] w = {2}> { alias = Flatten(x) shape = Shape(x) y = Add(x, w) twin = Identity(y) })");
  const Feeds feeds{{"x", Tensor::of<float>({1}, {1})}};
  const Outputs first = session.run(feeds);
  const Outputs second = session.run(feeds);
  std::set<const void*> addresses = {feeds[0].data()};
  for (const Outputs& outputs : {first, second}) {
    for (const auto& [name, tensor] : outputs)
      EXPECT_TRUE(addresses.insert(tensor.data()).second) << name;
  }
}

TEST(Session, GivesOutputsThatOutliveIt) {
  Outputs kept;
  {
    const Session session = open_session(perceptron);
    kept = session.run(rows_of(3, 1));
    session.run(rows_of(3, 2));
  }
  open_session(perceptron).run(rows_of(3, 3));
  EXPECT_THAT(values<float>(kept["y"]), ElementsAre(-8, -8, -8));
}

TEST(Session, StaysUsableAfterEachKindOfFailure) {
  const Session session = open_session(R"(g (float[n] x, float[m] b, int64[1] i) => (y) {
    [sum] s = Add(x, b)
    [pick] y = Gather(s, i) })");
  const auto run = [&](int64_t size, int64_t index) {
    return session.run({{"x", Tensor::of<float>({2}, {1, 2})},
                        {"b", Tensor::of({size}, std::vector<float>(size, 10))},
                        {"i", Tensor::of<int64_t>({1}, {index})}});
  };
  // The second round meets each failure with whatever the first has left behind.
  for (int round = 0; round < 2; ++round) {
    for (int repeat = 0; repeat < 2; ++repeat) {
      const Error mismatch = error_of([&] { run(3, 0); });
      EXPECT_EQ(mismatch.kind(), ErrorKind::shape);
      EXPECT_EQ(mismatch.node(), "sum");
      EXPECT_THAT(mismatch.tensors(), ElementsAre("x", "b"));
    }
    EXPECT_THAT(values<float>(run(2, 0)[0]), ElementsAre(11));
    const Error outside = error_of([&] { run(2, 2); });
    EXPECT_EQ(outside.kind(), ErrorKind::data);
    EXPECT_EQ(outside.node(), "pick");
    EXPECT_EQ(error_of([&] { session.run({}); }).kind(), ErrorKind::argument);
    EXPECT_THAT(values<float>(run(1, 1)[0]), ElementsAre(12));
  }
}

TEST(Session, RefusesAFeedWithoutData) {
  const Feeds feeds{{"x", Tensor::borrow(DType::float32, {1, 2}, nullptr)}};
  EXPECT_THAT(error_of([&] { open_session(perceptron).run(feeds); }).what(), HasSubstr("null"));
}

TEST(Session, RunsOnManyThreadsAtOnceWithDifferentShapes) {
  const Session session = open_session(perceptron, {.threads = 2});
  std::vector<std::jthread> threads;
  for (int id = 1; id <= 6; ++id) {
    threads.emplace_back([&session, id] {
      for (int round = 0; round < 20; ++round) {
        const int64_t rows = id + (round % 3);
        const Feeds feeds = rows_of(rows, static_cast<float>(id));
        const Outputs outputs =
            round % 4 == 0 ? session.run(feeds, {"hidden", "y"}) : session.run(feeds);
        EXPECT_THAT(values<float>(outputs["y"]), AllOf(testing::SizeIs(rows), Each(-8 * id)));
      }
    });
  }
}

TEST(Session, AllocatesOnlyItsOutputsOnARepeatedRun) {
  const Session session = open_session(perceptron);
  const Feeds feeds = rows_of(100, 1);
  const size_t output_bytes = 100 * sizeof(float);
  EXPECT_GT(session.profile(feeds).allocated_bytes, output_bytes);
  EXPECT_EQ(session.profile(feeds).allocated_bytes, output_bytes);
}

TEST(Session, PacksASharedWeightOnce) {
  const Tensor weights = normal({128, 128});
  const std::string bytes = model_bytes(
      "g (float[n,128] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }", 17,
      {{"w", weights}});
  const size_t before = bytes_allocated_by_this_thread();
  const Session session = open_bytes(bytes);
  EXPECT_EQ(bytes_allocated_by_this_thread() - before, weights.bytes());
}

TEST(Session, ListsEveryUnsupportedOperator) {
  const Error error = error_of([] {
    open_session(R"(<ir_version: 10, opset_import: ["": 17, "com.acme": 3]>
      g (bool c, float x) => (y) {
        [first] a = com.acme.Warp(x)
        [second] b = com.acme.Warp(a)
        y = If(c) <then_branch = t () => (r) { [inner] r = Teleport(b) },
                   else_branch = e () => (b) {}> })");
  });
  EXPECT_EQ(error.kind(), ErrorKind::unsupported);
  EXPECT_STREQ(error.what(),
               "the model uses 2 operators that onnxrun does not support\n"
               "  Teleport (domain ai.onnx, version 17) in Teleport 'inner'\n"
               "  Warp (domain com.acme, version 3) in Warp 'first' and 1 more");
}

TEST(Session, RefusesAModelOnlyIfNoInputCouldRunIt) {
  EXPECT_EQ(
      error_of([] { open_session("g (float[2] a, float[3] b) => (y) {y = Add(a, b)}"); }).kind(),
      ErrorKind::shape);
  EXPECT_NO_THROW(open_session("g (float[n] a, float[3] b) => (y) { y = Add(a, b) }"));
}

TEST(Session, RefusesANegativeNumberOfThreads) {
  EXPECT_EQ(error_of([] { open_session(perceptron, {.threads = -1}); }).kind(),
            ErrorKind::argument);
}

}  // namespace
}  // namespace onnxrun::test
