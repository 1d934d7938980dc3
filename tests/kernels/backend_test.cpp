// What `auto` chooses on CPUs that are not at hand.
#include <gtest/gtest.h>

#include <algorithm>

#include "engine/api/sketch.h"
#include "engine/rewrite/passes.h"
#include "engine/run/context.h"
#include "graph/core/text.h"
#include "graph/onnx/import.h"
#include "kernels/core/threads.h"
#include "kernels/simd/product.h"
#include "tests/support.h"

namespace onnxrun {
namespace {

constexpr std::string_view float_conv = "y = Conv(x, w)";
constexpr std::string_view float_matmul = "y = MatMul(x, m)";
constexpr std::string_view byte_conv =
    R"(q = QuantizeLinear(x, scale) d = DequantizeLinear(q, scale)
    f = DequantizeLinear(byte_w, scale) y = Conv(d, f))";
constexpr std::string_view byte_matmul =
    R"(q = QuantizeLinear(x, scale) d = DequantizeLinear(q, scale)
    f = DequantizeLinear(byte_m, scale) y = MatMul(d, f))";

bool takes_onednn(std::string_view nodes, const CpuFeatures& cpu,
                  Backend backend = Backend::automatic) {
  const NamedTensors weights{{"w", test::normal({16, 16, 3, 3, 3})},
                             {"narrow", test::normal({8, 2, 3, 3, 3})},
                             {"m", test::normal({8, 32})},
                             {"byte_w", Tensor(DType::int8, {16, 16, 3, 3, 3})},
                             {"byte_m", Tensor(DType::int8, {8, 32})},
                             {"scale", Tensor::of<float>({}, {0.5F})}};
  const ModelFiles files{
      test::model_bytes(format("g (float[n, 16, 8, 8, 8] x) => (y) {{ {} }}", nodes), 19, weights)};
  Model model = import_model_bytes(files).model;
  const KernelOptions options{.backend = backend, .cpu = cpu};
  optimize(model, options);
  return std::ranges::any_of(make_plans(std::move(model), true, options).plain.steps,
                             [](const Step& step) {
                               return step.dispatch.implementation &&
                                      step.dispatch.implementation->backend() == Backend::onednn;
                             });
}

class Auto : public testing::Test {
  void SetUp() override {
    if (kernel_options("auto").backend == Backend::native) GTEST_SKIP() << "the build is lean";
  }
};

TEST_F(Auto, KeepsTheNativeKernelsWhereOnednnHasNoBetterInstructions) {
  for (const std::string_view nodes : {float_conv, float_matmul, byte_conv, byte_matmul}) {
    EXPECT_FALSE(takes_onednn(nodes, {})) << nodes;
    EXPECT_FALSE(takes_onednn(nodes, {.has_vnni = true})) << nodes;
    EXPECT_FALSE(takes_onednn(nodes, {.sve_bits = 128})) << nodes;
  }
}

/// oneDNN emulates bfloat16 on any CPU with AVX-512, so this runs where users would get float32.
TEST_F(Auto, RoundsProductsWithWeightsToBfloat16IfAsked) {
  const NamedTensors weights{{"w", test::normal({16, 16, 3, 3, 3})}, {"m", test::normal({8, 32})}};
  const Tensor x = test::normal({2, 16, 8, 8, 8});
  for (const std::string_view nodes : {float_conv, float_matmul, {"y = ConvTranspose(x, w)"}}) {
    const ModelFiles files{test::model_bytes(
        format("g (float[n, 16, h, 8, 8] x) => (y) {{ {} }}", nodes), 19, weights)};
    const Plans plans =
        make_plans(import_model_bytes(files).model, true,
                   {.backend = Backend::automatic, .precision = Precision::bfloat16});
    Profile profile;
    const ThreadScope threads(2);
    const Tensor y = Context(plans.plain).run(std::vector{x}, Supervisor({}, 0), &profile)[0];
    Difference difference;
    measure(y, test::open_bytes(files.model).run({{"x", x}})[0], difference);
    const bool is_onednn = std::ranges::count(profile.nodes, "onednn", &NodeProfile::backend) > 0;
    EXPECT_TRUE(is_onednn || !kernel_options("auto").cpu.has_bfloat16) << nodes;
    EXPECT_EQ(difference.error > 1e-3, is_onednn) << nodes << ": " << difference.error;
    EXPECT_LT(difference.error, 4e-3) << nodes;
  }
}

TEST_F(Auto, GivesBytesButNoFloatsToAmx) {
  const CpuFeatures cpu{.has_vnni = true, .has_amx = true};
  EXPECT_TRUE(takes_onednn(byte_conv, cpu));
  EXPECT_TRUE(takes_onednn(byte_matmul, cpu));
  EXPECT_FALSE(takes_onednn(float_conv, cpu));
  EXPECT_FALSE(takes_onednn(float_matmul, cpu));
  EXPECT_FALSE(takes_onednn(byte_conv, cpu, Backend::native));
}

TEST_F(Auto, GivesFloatsToSveThatIsWiderThanNeon) {
  EXPECT_TRUE(takes_onednn(float_conv, {.sve_bits = 256}));
  EXPECT_TRUE(takes_onednn(float_matmul, {.sve_bits = 512}));
  EXPECT_TRUE(takes_onednn("y = ConvTranspose(x, w)", {.sve_bits = 256}));
  EXPECT_FALSE(takes_onednn(float_conv, {.sve_bits = 256}, Backend::native));
}

TEST_F(Auto, ChoosesByShapeToo) {
  EXPECT_EQ(takes_onednn("y = Conv<group = 8>(x, narrow)", {}), simd::registers().lanes > 4);
  EXPECT_FALSE(takes_onednn("y = AveragePool<kernel_shape = [5, 5, 5]>(x)", {}));
}

}  // namespace
}  // namespace onnxrun
