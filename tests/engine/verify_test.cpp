#include "engine/rewrite/verify.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "shape/diagnose/explain.h"
#include "tests/support.h"

namespace onnxrun {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view chain =
    "g (float[n, 3] x) => (y) { [first] a = Relu(x) [second] y = Mul(a, x) }";

void expect_caught(void (*rewrite)(Graph& graph), const std::string& fault) {
  Model model = test::parse_model(chain);
  Verifier verifier(model);
  verifier.verify("sound");
  rewrite(model.graph);
  EXPECT_THAT([&] { verifier.verify("careless"); },
              ThrowsMessage<std::logic_error>(HasSubstr("after the pass careless, " + fault)));
}

TEST(Verifier, CatchesBrokenWiring) {
  expect_caught([](Graph& graph) { std::swap(graph.nodes[0], graph.nodes[1]); },
                "'a' is read before it is made");
  expect_caught([](Graph& graph) { graph.nodes.pop_back(); }, "'y' is read before it is made");
  expect_caught([](Graph& graph) { graph.nodes[1].outputs = graph.nodes[0].outputs; },
                "'a' is made twice");
  expect_caught([](Graph& graph) { graph.nodes[0].inputs.push_back(no_value); },
                "Relu 'first' ends in an omitted input");
}

TEST(Verifier, CatchesANodeThatItsRuleRefuses) {
  expect_caught([](Graph& graph) { graph.nodes[0].set_operator("Add"); },
                "Add 'first' lacks its input B");
}

TEST(Verifier, CatchesAChangedOutput) {
  expect_caught([](Graph& graph) { graph.nodes[1].set_operator("Less"); }, "output 0 is bool");
}

TEST(Explainer, DoesNotBlameTheModelForANodeThatARewriteMade) {
  const Model model = test::parse_model(chain);
  Node rewritten = model.graph.nodes[1];
  rewritten.set_operator("LayerNormalization");
  const Error error = Explainer(model).explain({Fault::malformed("lacks its input B"), rewritten});
  EXPECT_EQ(error.kind(), ErrorKind::unsupported);
  EXPECT_THAT(error.what(), HasSubstr("the LayerNormalization that it made of Mul 'second' lacks"));
  EXPECT_THAT(error.what(), HasSubstr("no fault of the model"));
}

}  // namespace
}  // namespace onnxrun
