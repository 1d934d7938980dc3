// Strings, sequences and optionals, as a caller in C++ sees them.
#include <gmock/gmock.h>

#include "tests/support.h"

namespace onnxrun::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Sequences, ResultsShareMemoryWithNothing) {
  for (const bool optimize : {true, false}) {
    const Session session = open_session(R"(g (seq(float[1]) s) => (s, same, longer, item)
      <float[1] w = {3}, int64 zero = {0}> {
        same = Identity(s)
        longer = SequenceInsert(s, w)
        item = SequenceAt(longer, zero) })",
                                         {.optimize = optimize});
    float fed = 1;
    const Feeds feeds = {{"s", Tensor::sequence({Tensor::borrow(DType::float32, {1}, &fed)})}};
    const Outputs outputs = session.run(feeds);
    fed = 2;
    EXPECT_THAT(values<float>(outputs["item"]), ElementsAre(1));
    for (const char* name : {"s", "same", "longer"}) {
      EXPECT_THAT(values<float>(outputs[name].values<Tensor>()[0]), ElementsAre(1));
      for (Tensor item : outputs[name].values<Tensor>()) item.mutable_values<float>()[0] = 9;
    }
    EXPECT_EQ(fed, 2);
    EXPECT_THAT(values<float>(session.run(feeds)["longer"].values<Tensor>()[1]), ElementsAre(3));
  }
}

TEST(Sequences, AFeedMustBeAListOfTensors) {
  const Session session = open_session("g (seq(float[1]) s) => (y) { y = SequenceLength(s) }");
  const auto complaint = [&](const Tensor& feed) {
    return std::string(error_of([&] { session.run({{"s", feed}}); }).what());
  };
  const Tensor one = Tensor::sequence({normal({1})});
  EXPECT_THAT(complaint(normal({1})), HasSubstr("needs a sequence"));
  EXPECT_THAT(complaint(one.reshaped({})), HasSubstr("needs a sequence"));
  EXPECT_THAT(complaint(Tensor::sequence({one})), HasSubstr("item 0 of input 's'"));
  EXPECT_THAT(complaint(Tensor::sequence({Tensor()})), HasSubstr("item 0 of input 's'"));
  EXPECT_THAT(values<int64_t>(session.run({{"s", one}})["y"]), ElementsAre(1));
}

TEST(Optionals, AnEmptyOneHasNoType) {
  const Session session = open_session(
      "g (optional(float[1]) o) => (same, has) { same = Identity(o) has = OptionalHasElement(o) }");
  EXPECT_TRUE(session.inputs()[0].is_optional);
  for (const Feeds& feeds : {Feeds{}, Feeds{{"o", normal({1})}}, Feeds{{"o", Tensor()}}}) {
    const bool is_given = feeds.size() > 0 && feeds[0].type() != DType::undefined;
    const Outputs outputs = session.run(feeds);
    EXPECT_EQ(outputs["same"].type(), is_given ? DType::float32 : DType::undefined);
    EXPECT_THAT(values<bool>(outputs["has"]), ElementsAre(is_given));
  }
}

TEST(Strings, ResultsOutliveTheFeedsAndTheSession) {
  const std::string word(100, 'x');
  const Outputs outputs = open_session(R"(g (string[1] x) => (flat, joined, w)
    <string[1] w = {"weight"}> { flat = Flatten(x) joined = Concat<axis = 0>(x, w) })")
                              .run({{"x", Tensor::of<std::string>({1}, {word})}});
  EXPECT_THAT(values<std::string>(outputs["flat"]), ElementsAre(word));
  EXPECT_THAT(values<std::string>(outputs["joined"]), ElementsAre(word, "weight"));
  EXPECT_THAT(values<std::string>(outputs["w"]), ElementsAre("weight"));
}

TEST(Session, WarnsOfANewerOpset) {
  constexpr std::string_view graph = "g (float x) => (y) { y = Neg(x) }";
  EXPECT_THAT(open_bytes(model_bytes(graph, 99)).warnings(), ElementsAre(HasSubstr("opset 99")));
  EXPECT_THAT(open_bytes(model_bytes(graph, newest_opset)).warnings(), ElementsAre());
}

}  // namespace
}  // namespace onnxrun::test
