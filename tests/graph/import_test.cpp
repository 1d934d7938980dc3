#include "graph/onnx/import.h"

#include <gmock/gmock.h>

#include "graph/core/text.h"
#include "tests/support.h"

namespace onnxrun::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> operators(const Graph& graph) {
  std::vector<std::string> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) ops.push_back(node.op);
  return ops;
}

std::string refusal(std::string_view graph) {
  const Error error = error_of([&] { parse_model(graph); });
  EXPECT_EQ(error.kind(), ErrorKind::model);
  return error.what();
}

Tensor decode(DType type, std::string_view fields) {
  const std::string text = format("data_type: {} {}", static_cast<int>(type), fields);
  return import_tensor(tensor_bytes(text)).value().second;
}

std::string complaint(DType type, std::string_view fields) {
  return error_of([&] { decode(type, fields); }).what();
}

template <class T>
std::vector<T> bits(const Tensor& tensor) {
  const auto* first = static_cast<const T*>(tensor.data());
  return {first, first + (tensor.bytes() / sizeof(T))};
}

TEST(Import, SortsNodes) {
  const Model model = parse_model("g (float x) => (y) { y = Add(a, b) b = Neg(a) a = Relu(x) }");
  EXPECT_THAT(operators(model.graph), ElementsAre("Relu", "Neg", "Add"));
}

TEST(Import, KeepsTheOrderOfSortedNodes) {
  const Model model = parse_model("g (float x) => (y) { a = Relu(x) b = Neg(x) y = Add(b, a) }");
  EXPECT_THAT(operators(model.graph), ElementsAre("Relu", "Neg", "Add"));
}

TEST(Import, SortsAChainThatIsDeeperThanTheCallStack) {
  constexpr int length = 30'000;
  std::string nodes;
  for (int i = length; i > 0; --i) nodes += format("v{} = Neg(v{}) ", i, i - 1);
  const Model model = parse_model(format("g (float v0) => (v{}) {{ {} }}", length, nodes));
  EXPECT_EQ(model.name(model.graph.nodes.front().input(0)), "v0");
}

TEST(Import, RefusesCycles) {
  EXPECT_THAT(refusal("g (float x) => (y) { y = Add(x, a) a = Neg(y) }"), HasSubstr("cycle"));
  EXPECT_THAT(refusal("g (float x) => (y) { y = Add(x, y) }"), HasSubstr("cycle"));
  EXPECT_THAT(refusal(R"(g (bool c) => (y) {
                y = If(c) <then_branch = t () => (y) {}, else_branch = e () => (c) {}> })"),
              HasSubstr("cycle"));
}

TEST(Import, RefusesTwoTensorsWithOneName) {
  EXPECT_EQ(refusal("g (float x, float x) => (x) {}"), "two tensors are named 'x'");
  EXPECT_EQ(refusal("g (float x) => (x) { x = Neg(x) }"),
            "two tensors are named 'x', and the second is made by the Neg that makes 'x'");
  EXPECT_EQ(refusal("g (float a) => (x) { x = Neg(a) x = Abs(a) }"),
            "two tensors are named 'x', and the second is made by the Abs that makes 'x'");
}

TEST(Import, NamesATensorThatNothingMakes) {
  EXPECT_EQ(refusal("g (float x) => (y) { [sum] y = Add(x, z) }"),
            "Add 'sum' reads 'z', which nothing makes");
  EXPECT_EQ(refusal("g (float x) => (y) {}"), "nothing makes the output 'y'");
}

TEST(Import, TurnsConstantNodesIntoWeights) {
  const Model model = parse_model(R"(g () => (a, b) {
    a = Constant<value_ints = [1, 2]>()
    b = Constant<value_float = 0.5>() })");
  EXPECT_TRUE(model.graph.nodes.empty());
  EXPECT_THAT(values<int64_t>(*model.constant(id_of(model, "a"))), ElementsAre(1, 2));
  EXPECT_EQ(model.constant(id_of(model, "b"))->shape(), Shape{});
}

TEST(Import, AcceptsTheLongNameOfTheStandardDomain) {
  const Model model = parse_model(R"(<ir_version: 8, opset_import: ["ai.onnx": 13]>
    g (float x) => (y) { y = ai.onnx.Relu(x) })");
  EXPECT_TRUE(model.graph.nodes[0].is("Relu"));
  EXPECT_EQ(model.graph.nodes[0].opset, 13);
}

TEST(Import, GivesEachSubgraphAScopeOfItsOwn) {
  const Model model = parse_model(R"(g (bool c, float x) => (y) {
    y = If(c) <then_branch = t () => (r) { r = Neg(late) },
               else_branch = e () => (r) <float x = {1}> { r = Abs(x) }>
    late = Relu(x) })");
  EXPECT_THAT(operators(model.graph), ElementsAre("Relu", "If"));
  const std::vector<Graph>& branches = model.graph.nodes[1].subgraphs;
  EXPECT_NE(branches[0].outputs, branches[1].outputs);
  EXPECT_THAT(captures(branches[0]), ElementsAre(id_of(model, "late")));
  EXPECT_NE(model.constant(branches[1].nodes[0].input(0)), nullptr);
}

TEST(Import, HidesASubgraphsTensorsFromTheOutside) {
  EXPECT_THAT(refusal(R"(g (bool c) => (z) {
                y = If(c) <then_branch = t () => (r) { r = Not(c) }, else_branch = e () => (c) {}>
                z = Not(r) })"),
              HasSubstr("reads 'r', which nothing makes"));
}

TEST(TensorProto, ReadsEachTypedField) {
  EXPECT_THAT(values<float>(decode(DType::float32, "dims: 2 float_data: [1, 2]")),
              ElementsAre(1, 2));
  EXPECT_THAT(values<double>(decode(DType::float64, "double_data: 0.1")), ElementsAre(0.1));
  EXPECT_THAT(values<int64_t>(decode(DType::int64, "int64_data: -5000000000")),
              ElementsAre(-5'000'000'000));
  EXPECT_THAT(values<uint32_t>(decode(DType::uint32, "dims: 2 uint64_data: [4000000000, 1]")),
              ElementsAre(4'000'000'000U, 1));
  EXPECT_THAT(bits<float>(decode(DType::complex64, "float_data: [1, 2]")), ElementsAre(1, 2));
  EXPECT_THAT(values<std::string>(decode(DType::string, "string_data: 'a'")), ElementsAre("a"));
}

TEST(TensorProto, ReadsNarrowTypesFromInt32Data) {
  EXPECT_THAT(values<int8_t>(decode(DType::int8, "dims: 2 int32_data: [-128, 7]")),
              ElementsAre(-128, 7));
  EXPECT_THAT(bits<uint16_t>(decode(DType::float16, "dims: 2 int32_data: [0x3c00, 0xc000]")),
              ElementsAre(0x3c00, 0xc000));
  EXPECT_THAT(bits<uint8_t>(decode(DType::uint4, "dims: 3 int32_data: [0x21, 0x0f]")),
              ElementsAre(1, 2, 15));
}

TEST(TensorProto, TakesAnyNonZeroForTrue) {
  EXPECT_THAT(bits<uint8_t>(decode(DType::boolean, R"(dims: 3 raw_data: "\000\001\377")")),
              ElementsAre(0, 1, 1));
  EXPECT_THAT(bits<uint8_t>(decode(DType::boolean, "dims: 3 int32_data: [0, 2, 256]")),
              ElementsAre(0, 1, 1));
}

TEST(TensorProto, RefusesDataOfTheWrongLength) {
  EXPECT_EQ(complaint(DType::float32, "dims: 2 raw_data: 'abcd'"),
            "is float32[2], which takes 8 bytes, but has 4");
  EXPECT_EQ(complaint(DType::float32, "raw_data: 'abcde'"),
            "is float32[], which takes 4 bytes, but has 5");
  EXPECT_EQ(complaint(DType::float32, "dims: 3 float_data: [1, 2]"),
            "is float32[3], which takes 3 values, but has 2");
}

TEST(TensorProto, RefusesImpossibleShapesBeforeAllocating) {
  EXPECT_THAT(complaint(DType::float32, "dims: -1"), HasSubstr("impossible shape"));
  EXPECT_THAT(complaint(DType::float32, "dims: [4294967296, 4294967296]"),
              HasSubstr("impossible shape"));
  EXPECT_THAT(complaint(DType::float32, "dims: 1000000000000"), HasSubstr("but has 0"));
}

}  // namespace
}  // namespace onnxrun::test
