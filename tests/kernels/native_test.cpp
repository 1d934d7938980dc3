// The native kernels and their fusions, against plain loops: on every SIMD target, with several
// numbers of threads, and at sizes that leave tails everywhere.
#include "tests/kernels/plain_loops.h"

namespace onnxrun::test {
namespace {

using Native = Seeded;

INSTANTIATE_TEST_SUITE_P(Seeds, Native, testing::Range(0U, 12U));

TEST_P(Native, MatrixProduct) {
  const int64_t rows = draw.one_of({1, 2, 3, 8, 13, 50, 401});
  const int64_t depth = rows > 50 ? 9 : draw.one_of({1, 7, 64, 1025, 2100});
  const int64_t columns = draw.one_of({1, 5, 16, 33, 48, 70, 131});
  Feeds feeds{{"x", draw.tensor({rows, depth})}};
  const Tensor w = draw.tensor({columns, depth});
  const Tensor bias = draw.tensor({columns});
  Tensor expected =
      convolve(feeds["x"].reshaped({rows, depth, 1}), w.reshaped({columns, depth, 1}), bias, {{1}})
          .reshaped({rows, columns});
  const std::string product = draw.between(0, 1) == 0
                                  ? "c = Gemm<transB = 1>(x, w, b)"
                                  : "v = Transpose(w) p = MatMul(x, v) c = Add(p, b)";
  const std::string epilogue = add_epilogue(draw, expected, feeds);
  expect_everywhere(product + epilogue, feeds, {{"w", w}, {"b", bias}}, expected, "packed");
}

TEST_P(Native, DirectConvolution) {
  Sliding window = Sliding::random(draw, rank, std::array{70, 9, 3}[rank - 1]);
  window.strides[0] = 2;
  // Or few channels in one dimension would be planar.
  if (rank == 1) window.dilations[0] = 9;
  const int64_t groups = draw.one_of({1, 1, 3});
  const Shape input =
      joined({draw.between(1, 2), groups * draw.one_of({groups > 1 ? 2 : 1, 3, 9, 21})},
             window.room(draw, 6));
  check_convolution(draw, window, input, groups * draw.one_of({5, 17, 70}), groups, "direct",
                    {.direct_convolution = true});
}

TEST_P(Native, PlanarConvolution) {
  Sliding window = Sliding::random(draw, rank, std::array{40, 6, 3}[rank - 1]);
  window.strides.assign(rank, 1);
  window.strides.back() = draw.between(1, std::min<int64_t>(window.kernel.back(), 3));
  const int64_t groups = draw.one_of({1, 1, 3});
  const Shape input = joined({draw.between(1, 2), groups * draw.one_of({1, 5, 33})},
                             window.room(draw, std::array{9000, 90, 18}[rank - 1]));
  check_convolution(draw, window, input, groups * draw.between(1, 3 / groups), groups, "planar");
}

TEST_P(Native, ManyShortFiltersThatMakeTheOutput) {
  Sliding window = Sliding::random(draw, rank, 3);
  window.strides.assign(rank, 1);
  window.strides.back() = window.kernel.back();
  const int64_t groups = draw.between(1, 2);
  const Tensor x = draw.tensor(joined({2, 2}, window.room(draw, 30)));
  const NamedTensors weights{{"w", draw.tensor(joined({22, 2 / groups}, window.kernel))},
                             {"b", draw.tensor({22})}};
  expect_everywhere(format("y = Conv<group = {}, {}>(x, w, b)", groups, window.attributes()),
                    {{"x", x}}, weights, convolve(x, weights["w"], weights["b"], window), "planar");
}

TEST_P(Native, DepthwiseConvolutionWithLongRows) {
  Sliding window = Sliding::random(draw, rank, 3);
  window.kernel.back() = std::array{2, 3, 5, 7, 11, 14}[GetParam() / 2];
  window.strides.back() = 1 + (GetParam() % 2);
  window.dilations.back() = 1;
  window.pads[rank - 1] = window.pads.back() = window.kernel.back() / 2;
  Shape sizes = window.room(draw, 3);
  sizes.back() += 70;
  const int64_t channels = draw.one_of({16, 21});
  check_convolution(draw, window, joined({2, channels}, sizes), channels, channels, "depthwise");
}

TEST_P(Native, OverlappingConvTranspose) {
  const Sliding window = Sliding::random(draw, rank, 5);
  const auto [in, out, groups] = std::array<std::array<int64_t, 3>, 4>{
      {{19, 3, 1}, {2, 2, 2}, {18, 18, 18}, {5, 17, 1}}}[GetParam() / 3];
  Shape sizes;
  for (size_t i = 0; i < rank; ++i)
    sizes.push_back(draw.between(9, std::array{3000, 40, 11}[rank - 1]));
  const Tensor x = draw.tensor(joined({2, in}, sizes));
  const NamedTensors weights{{"w", draw.tensor(joined({in, out / groups}, window.kernel))},
                             {"b", draw.tensor({out})}};
  Tensor expected = convolve_transposed(x, weights["w"], weights["b"], window);
  Feeds feeds{{"x", x}};
  const std::string epilogue = add_epilogue(draw, expected, feeds);
  expect_everywhere(
      format("c = ConvTranspose<group = {}, {}>(x, w, b){}", groups, window.attributes(), epilogue),
      feeds, weights, expected, groups == 18 ? "depthwise phases" : "");
}

TEST_P(Native, DepthwiseConvolution) {
  const Sliding window = Sliding::random(draw, rank, 4);
  const int64_t channels = draw.one_of({5, 15, 40, 77});
  check_convolution(draw, window, joined({draw.between(1, 2), channels}, window.room(draw, 9)),
                    channels, channels, "depthwise");
}

TEST_P(Native, NarrowGroups) {
  const Sliding window = Sliding::random(draw, rank, 3);
  const int64_t groups = draw.between(3, 11);
  const int64_t width = draw.one_of({2, 2, 4, 8});
  // The wider ones fill the vectors of some targets.
  check_convolution(draw, window, joined({2, groups * width}, window.room(draw, 7)), groups * width,
                    groups, width == 2 ? "grouped" : "");
}

TEST_P(Native, ExpansionWithDepthwiseConvolution) {
  const Sliding window = Sliding::random(draw, rank, 3);
  const int64_t wide = draw.one_of({53, 64});
  const Shape sizes = std::array{Shape{5003}, Shape{67, 75}, Shape{13, 21, 19}}[rank - 1];
  Feeds feeds{{"x", draw.tensor(joined({draw.between(1, 2), 3}, sizes))}};
  const NamedTensors weights{{"e", draw.tensor(joined({wide, 3}, Shape(rank, 1)))},
                             {"b", draw.tensor({wide})},
                             {"w", draw.tensor(joined({wide, 1}, window.kernel))}};
  Tensor expanded = convolve(feeds["x"], weights["e"], weights["b"], {Shape(rank, 1)});
  const bool is_bounded = GetParam() % 2 == 0;
  for (float& value : expanded.mutable_values<float>())
    value = is_bounded ? std::tanh(value) : std::max(value, 0.0F);
  Tensor expected = convolve(expanded, weights["w"], weights["b"], window);
  const std::string epilogue = add_epilogue(draw, expected, feeds);
  expect_everywhere(format("p = Conv(x, e, b) a = {}(p) c = Conv<group = {}, {}>(a, w, b){}",
                           is_bounded ? "Tanh" : "Relu", wide, window.attributes(), epilogue),
                    feeds, weights, expected, "pointwise + depthwise");
}

TEST_P(Native, Upsampling) {
  const Shape kernel = draw.several(rank, 1, 3);
  const Tensor x = draw.tensor(joined({2, draw.one_of({5, 9})}, draw.several(rank, 1, 7)));
  const Tensor w = draw.tensor(joined({x.shape()[1], draw.one_of({5, 16, 70})}, kernel));
  Shape shape = {2, w.shape()[1]};
  for (size_t i = 0; i < rank; ++i) shape.push_back(x.shape()[i + 2] * kernel[i]);
  Tensor expected(DType::float32, shape);
  const Shape x_strides = strides_of(x.shape());
  const Shape w_strides = strides_of(w.shape());
  Shape at(shape.size(), 0);
  for (float& value : expected.mutable_values<float>()) {
    int64_t from = at[0] * x_strides[0];
    int64_t tap = at[1] * w_strides[1];
    for (size_t i = 2; i < shape.size(); ++i) {
      from += at[i] / kernel[i - 2] * x_strides[i];
      tap += at[i] % kernel[i - 2] * w_strides[i];
    }
    for (int64_t c = 0; c < x.shape()[1]; ++c)
      value += x.values<float>()[from + (c * x_strides[1])] *
               w.values<float>()[tap + (c * w_strides[0])];
    next_index(at, shape);
  }
  expect_everywhere(format("y = ConvTranspose<strides = {}>(x, w)", kernel), {{"x", x}}, {{"w", w}},
                    expected, "upsampling");
}

TEST_P(Native, Pooling) {
  const Sliding window = Sliding::random(draw, rank, 4);
  const Tensor x = draw.tensor(joined({2, draw.one_of({1, 19, 40})}, window.room(draw, 8)));
  const auto pool = [&](bool takes_mean) {
    return window.apply(
        x.shape(), x.shape()[1], [&](int64_t image, int64_t channel, const auto& taps) {
          const float* plane = x.values<float>().data() +
                               (((image * x.shape()[1]) + channel) * strides_of(x.shape())[1]);
          double result = takes_mean ? 0 : -INFINITY;
          for (const auto& [tap, pixel] : taps)
            result = takes_mean ? result + (plane[pixel] / static_cast<double>(taps.size()))
                                : std::max<double>(result, plane[pixel]);
          return result;
        });
  };
  expect_everywhere(format("y = MaxPool<{}>(x)", window.attributes()), {{"x", x}}, {}, pool(false),
                    "simd");
  expect_everywhere(format("y = AveragePool<{}>(x)", window.attributes()), {{"x", x}}, {},
                    pool(true), "simd");
}

TEST_P(Native, Attention) {
  const int64_t heads = draw.one_of({1, 3, 9});
  const int64_t rows = draw.one_of({1, 7, 53});
  const int64_t keys = draw.one_of({1, 16, 37, 70});
  const int64_t depth = draw.one_of({1, 8, 33});
  const int64_t width = draw.one_of({5, 32, 67});
  const Feeds feeds{{"q", draw.tensor({heads, rows, depth})},
                    {"k", draw.tensor({heads, keys, depth})},
                    {"v", draw.tensor({heads, keys, width})},
                    {"mask", draw.tensor({draw.one_of({1, rows}), keys})}};
  const auto at = [&](const char* name, int64_t row, int64_t column) {
    const Tensor& tensor = feeds[name];
    return double{tensor.values<float>()[((row * tensor.shape().back()) + column) % tensor.size()]};
  };
  Tensor expected(DType::float32, {heads, rows, width});
  for (int64_t row = 0; row < heads * rows; ++row) {
    std::vector<double> sums(width);
    double total = 0;
    for (int64_t key = row / rows * keys, i = 0; i < keys; ++key, ++i) {
      double score = 0;
      for (int64_t d = 0; d < depth; ++d) score += at("q", row, d) * at("k", key, d);
      const double weight = std::exp((score / 2) + at("mask", row, i));
      total += weight;
      for (int64_t c = 0; c < width; ++c) sums[c] += weight * at("v", key, c);
    }
    for (int64_t c = 0; c < width; ++c)
      expected.mutable_values<float>()[(row * width) + c] = static_cast<float>(sums[c] / total);
  }
  expect_everywhere(
      "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) d = Div(s, two) m = Add(d, mask) p = "
      "Softmax(m) y = MatMul(p, v)",
      feeds, {{"two", Tensor::of<float>({}, {2})}}, expected, "attention");
}

TEST_P(Native, Transposition) {
  const Shape shape = {draw.between(1, 3), draw.one_of({2, 3, 21, 70}), draw.one_of({2, 7, 19})};
  const Tensor x = draw.tensor(shape);
  Tensor expected(DType::float32, {shape[0], shape[2], shape[1]});
  Shape at(3, 0);
  for (float& value : expected.mutable_values<float>()) {
    value = x.values<float>()[(((at[0] * shape[1]) + at[2]) * shape[2]) + at[1]];
    next_index(at, expected.shape());
  }
  expect_everywhere("y = Transpose<perm = [0, 2, 1]>(x)", {{"x", x}}, {}, expected, "transpose");
}

}  // namespace
}  // namespace onnxrun::test
