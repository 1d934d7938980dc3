// What the tests of native kernels share: seeded data, plain loops, and a run on every SIMD target.
#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "graph/core/index.h"
#include "graph/core/text.h"
#include "kernels/core/layout.h"
#include "kernels/simd/int16.h"
#include "tests/kernels/targets.h"
#include "tests/support.h"

namespace onnxrun::test {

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

class Seeded : public testing::TestWithParam<unsigned> {
 protected:
  Draw draw{GetParam()};
  size_t rank = 1 + (GetParam() % 3);
};

inline Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline std::string declared(const Tensor& tensor) { return format("float{}", tensor.shape()); }

/// Runs `body` everywhere, and holds its `y` against `expected`. One of its kernels must be
/// `kernel`.
inline void expect_everywhere(const std::string& body, const Feeds& feeds,
                              const NamedTensors& weights, const Tensor& expected,
                              std::string_view kernel, Options options = {}) {
  std::vector<std::string> inputs;
  for (const auto& [name, tensor] : feeds) inputs.push_back(declared(tensor) + " " + name);
  const std::string graph = format("g ({}) => (y) {{ {} }}", join(inputs, ", "), body);
  SCOPED_TRACE(graph);
  const std::string bytes = model_bytes(graph, 20, weights);
  const std::vector<float> wanted = values<float>(expected);
  float largest = 0;
  for (const float value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const bool is_int16 = options.precision == "fast";
  for_each_target([&] {
    if (is_int16 && !simd::has_fast_int16()) return;
    for (const int threads : {1, 2, 5, 16}) {
      options.threads = threads;
      const Session session = open_bytes(bytes, options);
      const Tensor y = session.run(feeds)[0];
      ASSERT_EQ(y.shape(), expected.shape());
      const auto is_close = [&](float a, float b) {
        return a == b || std::abs(a - b) <= (is_int16 ? 1e-3F : 2e-5F) * largest;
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

inline Tensor convolve(const Tensor& x, const Tensor& w, const Tensor& bias,
                       const Sliding& window) {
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

inline Tensor convolve_transposed(const Tensor& x, const Tensor& w, const Tensor& bias,
                                  const Sliding& window) {
  const size_t rank = window.kernel.size();
  Shape shape = {x.shape()[0], bias.size()};
  for (size_t i = 0; i < rank; ++i)
    shape.push_back(((x.shape()[i + 2] - 1) * window.strides[i]) + window.span(i) - window.pads[i] -
                    window.pads[rank + i]);
  Tensor y(DType::float32, shape);
  const int64_t pixels = strides_of(shape)[1];
  const std::span<float> results = y.mutable_values<float>();
  for (int64_t i = 0; i < y.size(); ++i) results[i] = bias.values<float>()[i / pixels % shape[1]];
  const int64_t made = w.shape()[1];
  const int64_t taken = x.shape()[1] / (shape[1] / made);
  const int64_t taps = strides_of(w.shape())[1];
  Shape at(rank + 2, 0);
  for (const float value : x.values<float>()) {
    Shape tap(rank, 0);
    for (int64_t number = 0; number < taps; ++number, next_index(tap, window.kernel)) {
      int64_t pixel = 0;
      for (size_t i = 0; i < rank && pixel >= 0; ++i) {
        const int64_t target =
            (at[i + 2] * window.strides[i]) - window.pads[i] + (tap[i] * window.dilations[i]);
        pixel = target < 0 || target >= shape[i + 2] ? -1 : (pixel * shape[i + 2]) + target;
      }
      for (int64_t f = 0; pixel >= 0 && f < made; ++f)
        results[(((at[0] * shape[1]) + (at[1] / taken * made) + f) * pixels) + pixel] +=
            value * w.values<float>()[(((at[1] * made) + f) * taps) + number];
    }
    next_index(at, x.shape());
  }
  return y;
}

/// Makes `y` of `c` with the steps of some epilogue, and does the same to `expected`.
inline std::string add_epilogue(Draw& draw, Tensor& expected, Feeds& feeds) {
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

inline void check_convolution(Draw& draw, const Sliding& window, const Shape& input, int64_t made,
                              int64_t groups, std::string_view kernel,
                              const Options& options = {}) {
  Feeds feeds{{"x", draw.tensor(input)}};
  const NamedTensors weights{{"w", draw.tensor(joined({made, input[1] / groups}, window.kernel))},
                             {"b", draw.tensor({made})}};
  Tensor expected = convolve(feeds["x"], weights["w"], weights["b"], window);
  const std::string epilogue = add_epilogue(draw, expected, feeds);
  expect_everywhere(
      format("c = Conv<group = {}, {}>(x, w, b){}", groups, window.attributes(), epilogue), feeds,
      weights, expected, kernel, options);
}

}  // namespace onnxrun::test
