// The native kernels and their fusions, against plain loops: on every SIMD target, with several
// numbers of threads, and at sizes that leave tails everywhere.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "graph/core/text.h"
#include "kernels/core/layout.h"
#include "shape/facts/node_view.h"
#include "tests/kernels/targets.h"
#include "tests/support.h"

namespace onnxrun::test {
namespace {

class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  int64_t one_of(const Shape& options) { return options[random_() % options.size()]; }

  Shape several(size_t count, int64_t low, int64_t high) {
    Shape values(count);
    for (int64_t& value : values) value = between(low, high);
    return values;
  }

  Tensor tensor(const Shape& shape) {
    Tensor result(DType::float32, shape);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : result.mutable_values<float>()) value = uniform(random_);
    return result;
  }

 private:
  std::mt19937 random_;
};

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::string declared(const Tensor& tensor) { return format("float{}", tensor.shape()); }

/// Runs `body` everywhere, and holds its `y` against `expected`. One of its kernels must be
/// `kernel`.
void expect_everywhere(const std::string& body, const Feeds& feeds, const NamedTensors& weights,
                       const Tensor& expected, std::string_view kernel) {
  std::vector<std::string> inputs;
  for (const auto& [name, tensor] : feeds) inputs.push_back(declared(tensor) + " " + name);
  const std::string graph = format("g ({}) => (y) {{ {} }}", join(inputs, ", "), body);
  SCOPED_TRACE(graph);
  const std::string bytes = model_bytes(graph, 20, weights);
  const std::vector<float> wanted = values<float>(expected);
  float largest = 0;
  for (const float value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for_each_target([&] {
    for (const int threads : {1, 2, 5, 16}) {
      const Session session = open_bytes(bytes, {.threads = threads});
      const Tensor y = session.run(feeds)[0];
      ASSERT_EQ(y.shape(), expected.shape());
      const auto is_close = [&](float a, float b) {
        return a == b || std::abs(a - b) <= 2e-5F * largest;
      };
      const auto [got, want] = std::ranges::mismatch(y.values<float>(), wanted, is_close);
      ASSERT_TRUE(want == wanted.end())
          << *got << " is not " << *want << " at " << want - wanted.begin() << ", with " << threads
          << " threads";
      if (threads > 1 || kernel.empty()) continue;
      EXPECT_THAT(
          session.profile(feeds).nodes,
          testing::Contains(testing::Field(&NodeProfile::kernel, testing::HasSubstr(kernel))));
    }
  });
}

struct Sliding {
  Shape kernel;
  Shape strides = Shape(kernel.size(), 1);
  Shape dilations = Shape(kernel.size(), 1);
  Shape pads = Shape(2 * kernel.size(), 0);

  std::string attributes() const {
    return format("kernel_shape = {}, strides = {}, dilations = {}, pads = {}", kernel, strides,
                  dilations, pads);
  }
  int64_t span(size_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }

  static Sliding random(Draw& draw, size_t rank, int64_t largest_kernel) {
    Sliding window{draw.several(rank, 1, largest_kernel), draw.several(rank, 1, 2),
                   draw.several(rank, 1, 2)};
    for (size_t i = 0; i < 2 * rank; ++i)
      window.pads[i] = draw.between(0, window.kernel[i % rank] - 1);
    return window;
  }

  /// Spatial sizes that it fits into.
  Shape room(Draw& draw, int64_t most_extra) const {
    Shape sizes;
    for (size_t axis = 0; axis < kernel.size(); ++axis)
      sizes.push_back(span(axis) + draw.between(0, most_extra));
    return sizes;
  }

  /// `fold(image, channel, taps)` gives a result from the taps inside, as (tap, pixel).
  template <class Fold>
  Tensor apply(const Shape& input, int64_t channels, const Fold& fold) const {
    const size_t rank = kernel.size();
    Shape sizes;
    for (size_t i = 0; i < rank; ++i)
      sizes.push_back(((input[i + 2] + pads[i] + pads[rank + i] - span(i)) / strides[i]) + 1);
    Tensor y(DType::float32, joined({input[0], channels}, sizes));
    const int64_t pixels = y.size() / input[0] / channels;
    Shape at(rank, 0);
    for (int64_t position = 0; position < pixels; ++position, next_index(at, sizes)) {
      std::vector<std::pair<int64_t, int64_t>> taps;
      Shape tap(rank, 0);
      for (int64_t number = 0, more = 1; more != 0;
           ++number, more = next_index(tap, kernel) ? 1 : 0) {
        int64_t pixel = 0;
        for (size_t i = 0; i < rank && pixel >= 0; ++i) {
          const int64_t source = (at[i] * strides[i]) - pads[i] + (tap[i] * dilations[i]);
          pixel = source < 0 || source >= input[i + 2] ? -1 : (pixel * input[i + 2]) + source;
        }
        if (pixel >= 0) taps.emplace_back(number, pixel);
      }
      for (int64_t plane = 0; plane < input[0] * channels; ++plane) {
        y.mutable_values<float>()[(plane * pixels) + position] =
            static_cast<float>(fold(plane / channels, plane % channels, taps));
      }
    }
    return y;
  }
};

Tensor convolve(const Tensor& x, const Tensor& w, const Tensor& bias, const Sliding& window) {
  const int64_t taken = w.shape()[1];
  const int64_t made = w.shape()[0] / (x.shape()[1] / taken);
  const Shape x_strides = strides_of(x.shape());
  const Shape w_strides = strides_of(w.shape());
  return window.apply(
      x.shape(), w.shape()[0], [&](int64_t image, int64_t channel, const auto& taps) {
        const float* data = x.values<float>().data() + (image * x_strides[0]) +
                            (channel / made * taken * x_strides[1]);
        const float* filter = w.values<float>().data() + (channel * w_strides[0]);
        double sum = bias.values<float>()[channel];
        for (int64_t c = 0; c < taken; ++c, data += x_strides[1], filter += w_strides[1]) {
          for (const auto& [tap, pixel] : taps) sum += double{data[pixel]} * filter[tap];
        }
        return sum;
      });
}

/// Makes `y` of `c` with the steps of some epilogue, and does the same to `expected`.
std::string add_epilogue(Draw& draw, Tensor& expected, Feeds& feeds) {
  const Tensor residual = draw.tensor(expected.shape());
  const int64_t kind = draw.between(0, 3);
  for (size_t i = 0; float& value : expected.mutable_values<float>()) {
    const float other = residual.values<float>()[i++];
    value = std::array{value, std::max(value + other, 0.0F), std::tanh(value / 16) + other,
                       std::max(value, 0.0F) + other}[kind];
  }
  if (kind > 0) feeds.set("r", residual);
  return std::array{" y = Identity(c)", " s = Add(c, r) y = Relu(s)",
                    " k = Constant<value_float = 16.0>() d = Div(c, k) t = Tanh(d) y = Add(t, r)",
                    " t = Relu(c) y = Add(r, t)"}[kind];
}

void check_convolution(Draw& draw, const Sliding& window, const Shape& input, int64_t made,
                       int64_t groups, std::string_view kernel) {
  Feeds feeds{{"x", draw.tensor(input)}};
  const NamedTensors weights{{"w", draw.tensor(joined({made, input[1] / groups}, window.kernel))},
                             {"b", draw.tensor({made})}};
  Tensor expected = convolve(feeds["x"], weights["w"], weights["b"], window);
  const std::string epilogue = add_epilogue(draw, expected, feeds);
  expect_everywhere(
      format("c = Conv<group = {}, {}>(x, w, b){}", groups, window.attributes(), epilogue), feeds,
      weights, expected, kernel);
}

class Native : public testing::TestWithParam<unsigned> {
 protected:
  Draw draw{GetParam()};
  size_t rank = 1 + (GetParam() % 3);
};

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
  const int64_t groups = draw.one_of({1, 1, 3});
  const Shape input =
      joined({draw.between(1, 2), groups * draw.one_of({groups > 1 ? 2 : 1, 3, 9, 21})},
             window.room(draw, 6));
  check_convolution(draw, window, input, groups * draw.one_of({5, 17, 70}), groups, "direct");
}

TEST_P(Native, WinogradConvolution) {
  const bool is_deep = GetParam() % 2 == 0;
  Sliding window{is_deep ? Shape{draw.one_of({1, 3, 3}), 3, 3} : Shape{3, 3}};
  window.pads = draw.several(window.pads.size(), 0, 2);
  Shape input = {draw.between(1, 2), draw.one_of({43, 48})};
  if (is_deep) input.push_back(draw.one_of({3, 4, 11}));
  // Mostly whole tiles, or it would not be chosen.
  for (const int64_t pads : {window.pads.end()[-2] + window.pads[window.kernel.size() - 2],
                             window.pads.back() + window.pads[window.kernel.size() - 1]}) {
    input.push_back(draw.one_of({15, 16, 19}) + 2 - pads);
  }
  check_convolution(draw, window, input, draw.one_of({32, 37}), 1, "winograd");
}

TEST_P(Native, DepthwiseConvolution) {
  const Sliding window = Sliding::random(draw, rank, 4);
  const int64_t channels = draw.one_of({2, 15, 40, 77});
  check_convolution(draw, window, joined({draw.between(1, 2), channels}, window.room(draw, 9)),
                    channels, channels, "depthwise");
}

TEST_P(Native, NarrowGroups) {
  const Sliding window = Sliding::random(draw, rank, 3);
  const int64_t groups = draw.between(2, 11);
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
  const Tensor x = draw.tensor(joined({2, draw.one_of({1, 9})}, draw.several(rank, 1, 7)));
  const Tensor w = draw.tensor(joined({x.shape()[1], draw.one_of({3, 16, 70})}, kernel));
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
