// Winograd's schemes, and convolutions that use them alone and with their neighbours fused.
#include "kernels/simd/winograd.h"

#include <numeric>

#include "tests/kernels/plain_loops.h"

namespace onnxrun::test {
namespace {

TEST(WinogradSchemes, EachConvolvesATile) {
  constexpr int64_t length = 21;
  Draw draw(0);
  for (const simd::Scheme& scheme : simd::schemes) {
    SCOPED_TRACE(format("F({}, {}) at stride {}", scheme.tile, scheme.kernel, scheme.stride));
    const std::vector<float> x = values<float>(draw.tensor({scheme.span, length}));
    const std::vector<float> w = values<float>(draw.tensor({scheme.kernel}));
    std::vector<const float*> runs(scheme.span);
    for (int64_t i = 0; i < scheme.span; ++i) runs[i] = &x[i * length];
    for_each_target([&] {
      std::vector<float> points(scheme.points * length);
      simd::spread(scheme, runs.data(), points.data(), length, {length});
      for (size_t i = 0; i < points.size(); ++i)
        points[i] *=
            std::inner_product(w.begin(), w.end(), scheme.filter[i / length].begin(), 0.0F);
      std::vector<float> y(scheme.tile * length);
      simd::collect(scheme, points.data(), length, {y.data(), length, scheme.tile}, {length});
      for (int64_t i = 0; i < std::ssize(y); ++i) {
        double sum = 0;
        for (int64_t k = 0; k < scheme.kernel; ++k)
          sum += double{w[k]} * runs[(i / length * scheme.stride) + k][i % length];
        ASSERT_NEAR(y[i], sum, 5e-6);
      }
    });
  }
}

struct Layer {
  Shape kernel;
  Shape strides;
  int64_t in_channels;
  int64_t out_channels;
  Shape sizes;
};

const auto layers = std::to_array<Layer>({
    {{3}, {1}, 43, 37, {301}},
    {{7}, {1}, 40, 48, {900}},
    {{3, 3}, {1, 1}, 43, 37, {15, 19}},
    {{3, 3}, {1, 1}, 130, 70, {8, 11}},
    {{5, 5}, {1, 1}, 20, 32, {16, 21}},
    {{7, 7}, {2, 2}, 3, 64, {63, 40}},
    {{3, 3}, {2, 2}, 128, 64, {63, 64}},
    {{3, 3, 3}, {1, 1, 1}, 24, 32, {7, 11, 12}},
    {{3, 3, 3}, {1, 1, 1}, 8, 8, {11, 16, 41}},
    {{3, 3, 3}, {1, 1, 1}, 7, 5, {12, 15, 29}},
    {{1, 3, 3}, {1, 1, 1}, 24, 32, {3, 15, 16}},
    {{3, 3, 1}, {1, 1, 1}, 24, 32, {8, 11, 5}},
    {{3, 1, 1}, {1, 1, 1}, 64, 48, {8, 5, 7}},
    {{5, 5, 5}, {1, 1, 1}, 9, 16, {6, 12, 12}},
    {{3, 3, 3}, {2, 2, 2}, 16, 48, {23, 24, 23}},
    {{3, 7, 7}, {1, 2, 2}, 3, 32, {7, 23, 18}},
});

class WinogradLayer : public testing::TestWithParam<size_t> {
 protected:
  WinogradLayer() {
    window.strides = layer.strides;
    for (size_t i = 0; i < window.pads.size(); ++i)
      window.pads[i] = layer.kernel[i % layer.kernel.size()] / 2;
  }

  Draw draw{static_cast<unsigned>(GetParam())};
  const Layer& layer = layers[GetParam()];
  Sliding window{layer.kernel};
  Shape input = joined({draw.between(1, 2), layer.in_channels}, layer.sizes);
};

INSTANTIATE_TEST_SUITE_P(Shapes, WinogradLayer, testing::Range(size_t{0}, layers.size()));

TEST_P(WinogradLayer, Convolves) {
  check_convolution(draw, window, input, layer.out_channels, 1, "winograd");
}

TEST_P(WinogradLayer, TakesAnyPadding) {
  for (int64_t& pad : window.pads) pad = draw.between(0, (2 * pad) + 5);
  check_convolution(draw, window, input, layer.out_channels, 1, "");
}

/// Each channel by itself, and followed by a LeakyRelu.
Tensor normalized(const Tensor& x, const Tensor& scale, const Tensor& shift) {
  Tensor y(DType::float32, x.shape());
  const int64_t size = strides_of(x.shape())[1];
  for (int64_t first = 0; first < x.size(); first += size) {
    const std::span<const float> group = x.values<float>().subspan(first, size);
    const double mean =
        std::accumulate(group.begin(), group.end(), 0.0) / static_cast<double>(size);
    double variance = 0;
    for (const float value : group)
      variance += (value - mean) * (value - mean) / static_cast<double>(size);
    for (int64_t i = first; i < first + size; ++i) {
      const int64_t c = i / size % scale.size();
      const double value =
          ((group[i - first] - mean) / std::sqrt(variance + 1e-5) * scale.values<float>()[c]) +
          shift.values<float>()[c];
      y.mutable_values<float>()[i] = static_cast<float>(value < 0 ? 0.01 * value : value);
    }
  }
  return y;
}

TEST_P(WinogradLayer, NormalizesBeforeAndAfter) {
  const auto [in, out] = std::pair(layer.in_channels, layer.out_channels);
  const Tensor x = draw.tensor(input);
  const NamedTensors weights{{"w", draw.tensor(joined({out, in}, layer.kernel))},
                             {"b", draw.tensor({out})},
                             {"s", draw.tensor({in})},
                             {"t", draw.tensor({in})},
                             {"u", draw.tensor({out})}};
  const Tensor convolved =
      convolve(normalized(x, weights["s"], weights["t"]), weights["w"], weights["b"], window);
  expect_everywhere(
      format("n = InstanceNormalization(x, s, t) a = LeakyRelu(n) c = Conv<{}>(a, w, b) "
             "m = InstanceNormalization(c, u, b) y = LeakyRelu(m)",
             window.attributes()),
      {{"x", x}}, weights, normalized(convolved, weights["u"], weights["b"]), "winograd");
}

TEST_P(WinogradLayer, ReadsBothPartsOfAConcat) {
  const Tensor x = draw.tensor(input);
  const NamedTensors weights{
      {"w", draw.tensor(joined({layer.out_channels, input[1]}, layer.kernel))},
      {"b", draw.tensor({layer.out_channels})},
      {"parts", Tensor::of<int64_t>({2}, {input[1] / 3, input[1] - (input[1] / 3)})}};
  expect_everywhere(
      format("p, q = Split<axis = 1>(x, parts) j = Concat<axis = 1>(p, q) y = Conv<{}>(j, w, b)",
             window.attributes()),
      {{"x", x}}, weights, convolve(x, weights["w"], weights["b"], window), "winograd");
}

}  // namespace
}  // namespace onnxrun::test
